"""A text file's bytes, its encoding and its separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeAlias

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from betahat.runtime.arrays import Bools
from betahat.runtime.errors import DataError, OptionError, warn
from betahat.runtime.threads import parallel_map, row_ranges

Source: TypeAlias = Path | bytes
Bytes: TypeAlias = NDArray[np.uint8]

# ASCII's own field separator, for a file of one column.
NO_SEPARATOR = "\x1f"

_BLOCK_BYTES = 1 << 21
_BLOCKS_PER_TASK = 8
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Western words have few accents in a row, and those of other alphabets nothing else.
_GARBLED = re.compile(r"([¡-ÿ])(?!\1)[¡-ÿ]{3,12}")
# Of two that fit equally well, the later is more likely to be part of the values.
_SEPARATORS = ["\t", ";", "|", ",", " "]
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*"(?:[^\s,;|"]*"[^"]*")*')
_TITLES = re.compile(r"\A(.+\n){1,4}\n+(?=(.+\n){3})")
# Such lines may be single values, as New York and 1,5 are, and so say nothing.
_WORDS = re.compile(r'[^\d",;\t|]*')
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
# The sniffer wants 19 lines in 20 to agree.
_AGREEING_LINES = 20


def opened(source: Source) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def whole(source: Source) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source


def _mapped(source: Source) -> Bytes:
    if isinstance(source, Path) and source.stat().st_size > _BLOCK_BYTES:
        return np.asarray(np.memmap(source, mode="r"))
    return np.frombuffer(whole(source), np.uint8)


def over_bytes(scan: Callable[[Bytes, Bools], int], source: Source, overlap: int = 0) -> list[int]:
    """The value of `scan(block, room)` on each block of a file.

    `room` is two rows as long as the block, to work in: new arrays would cost more than the scan.
    """
    content = _mapped(source)

    def run(starts: range) -> list[int]:
        room = np.empty((2, min(len(content), _BLOCK_BYTES + overlap)), dtype=np.bool_)
        blocks = (content[at : at + _BLOCK_BYTES + overlap] for at in starts)
        return [scan(block, room[:, : len(block)]) for block in blocks]

    starts = range(0, len(content) or 1, _BLOCK_BYTES)
    parts = [starts[first:last] for first, last in row_ranges(len(starts), _BLOCKS_PER_TASK)]
    return list(chain.from_iterable(parallel_map(run, parts)))


def count_of(character: str, source: Source) -> int:
    def count(block: Bytes, room: Bools) -> int:
        return int(np.count_nonzero(np.equal(block, ord(character), out=room[0])))

    return sum(over_bytes(count, source))


def as_utf8(source: Source, encoding: str | None) -> Source:
    name = encoding or _detected_encoding(source)
    if name is None:
        raise not_text()
    try:
        return source if name == "utf_8" else whole(source).decode(name).encode()
    except LookupError:
        raise OptionError(f"There is no encoding '{encoding}'.") from None
    except UnicodeError:
        raise not_text(encoding) from None


def _detected_encoding(source: Source) -> str | None:
    # With no chunk to judge for its language, which misleads on tables, the first that fits wins.
    match = charset_normalizer.from_bytes(
        _first_accents(source), 1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is not None and match.encoding == "cp1252" and (word := _GARBLED.search(str(match))):
        warn(
            f"The file was read as cp1252, which gives text such as '{word[0]}'. If that is wrong, "
            "name its encoding, as in encoding='cp1251'."
        )
    return None if match is None else match.encoding


def not_text(encoding: str | None = None) -> DataError:
    return DataError(
        f"it is not text in {encoding or 'UTF-8, UTF-16 or cp1252'}. Name its encoding, as in "
        "encoding='cp932'. If it is a workbook or the like, correct its ending."
    )


def _first_accents(source: Source) -> bytes:
    """The first block that is more than ASCII, to the end of its last character."""
    beyond_ascii = over_bytes(lambda block, _: block.max(initial=0) > 127, source)
    content, start = _mapped(source), _BLOCK_BYTES * int(np.argmax(beyond_ascii))
    stop = start + _BLOCK_BYTES
    while stop < len(content) and content[stop] > 127:
        stop += 2
    return content[start:stop].tobytes()


def sniffed_separator(head: str) -> str:
    """From a file's first lines."""
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    # A table separated by spaces has one in its first line, or else a name in quotes.
    spaced = re.match(r'\s*\S*?( \S|")', head) is not None
    try:
        return sniffer.sniff(_outline(head), "".join(_SEPARATORS[: 4 + spaced])).delimiter
    except csv.Error:
        return NO_SEPARATOR


def _outline(head: str) -> str:
    """The lines without their values, and enough of the usual one to outweigh any titles."""
    # Titles mostly stand apart from the table.
    texts = _TITLES.sub("", _QUOTED.sub('"', head)).split("\n")
    for at in range(1, len(texts)):
        if texts[at - 1] and _DECIMAL_COMMA.fullmatch(texts[at]):
            texts[at] = texts[at - 1]
    lines = [_marks(text) for text in texts if not _WORDS.fullmatch(text)]
    usual = [line for line, _ in Counter(lines[len(lines) // 3 :]).most_common(1)]
    return "\n".join(lines + usual * _AGREEING_LINES * sum([line] != usual for line in lines))


def _marks(line: str) -> str:
    is_spaced = not re.search(r"[;\t|]|,(?!\d)|(?<!\d),", line)
    marks = "".join(mark * line.count(mark) for mark in _SEPARATORS[:-1])
    return "x" + marks + " " * (len(line.split()) - 1) * is_spaced
