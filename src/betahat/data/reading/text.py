"""A text file's bytes, its encoding and its separator."""

import io
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TextIO, TypeAlias

import charset_normalizer
import numpy as np

from betahat.runtime.arrays import Array
from betahat.runtime.errors import DataError, OptionError, warn
from betahat.runtime.threads import parallel_map, row_ranges

# A large file stays on disk.
Text: TypeAlias = Path | bytes

# ASCII's own field separator, for a file of one column.
NO_SEPARATOR = "\x1f"

_BLOCK_BYTES = 1 << 19
_BLOCKS_PER_TASK = 16
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Western words have few accents in a row, and those of other alphabets nothing else.
_GARBLED = re.compile(r"([¡-ÿ])(?!\1)[¡-ÿ]{3,12}")
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*"(?:[^\s,;|"]*"[^"]*")*')
_TITLES = re.compile(r"\A(.+\n){1,4}\n+(?=(.+\n){2}.)")
# In the first line, not between digits, or twice in one run of them.
_NO_DECIMAL_COMMA = re.compile(r"\A.*,|,(?!\d)|(?<!\d),|\d,[\d.]+,\d")


def byte_array(text: Text) -> Array:
    if isinstance(text, Path):
        return np.asarray(np.memmap(text, mode="r"))
    return np.frombuffer(text, np.uint8)


def lines_of(text: Text) -> TextIO:
    return io.TextIOWrapper(
        text.open("rb") if isinstance(text, Path) else io.BytesIO(text), "utf-8-sig"
    )


def over_blocks(scan: Callable[[Array], object], text: Text, overlap: int = 0) -> Array:
    """The value of `scan` on each block of bytes, of a size that stays in the cache."""
    content = byte_array(text)
    blocks = [
        content[at : at + _BLOCK_BYTES + overlap]
        for at in range(0, len(content) or 1, _BLOCK_BYTES)
    ]
    tasks = [blocks[first:last] for first, last in row_ranges(len(blocks), _BLOCKS_PER_TASK)]
    return np.concatenate(parallel_map(lambda task: list(map(scan, task)), tasks))


def as_utf8(text: Text, encoding: str | None) -> Text:
    name = encoding or _encoding(text)
    try:
        return text if name == "utf_8" else str(byte_array(text).data, name).encode()
    except LookupError:
        raise OptionError(f"There is no encoding '{encoding}'.") from None


def _encoding(text: Text) -> str:
    """Judged by the first block that is more than ASCII, to the end of its last character."""
    content = byte_array(text)
    start = _BLOCK_BYTES * int(over_blocks(lambda block: block.max(initial=0) > 127, text).argmax())
    stop = start + _BLOCK_BYTES
    while stop < len(content) and content[stop] > 127:
        stop += 2
    # With no chunk to judge for its language, which misleads on tables, the first that fits wins.
    match = charset_normalizer.from_bytes(
        content[start:stop].tobytes(), 1, 0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise not_text()
    if match.encoding == "cp1252" and (word := _GARBLED.search(str(match))):
        warn(
            f"The file was read as cp1252, which gives text such as '{word[0]}'. If that is wrong, "
            "name its encoding, as in encoding='cp1251'."
        )
    return match.encoding


def not_text(encoding: str | None = None, clue: str = "") -> DataError:
    return DataError(
        f"{clue}it is damaged, or not text in {encoding or 'UTF-8, UTF-16 or cp1252'}. Name its "
        "encoding, as in encoding='cp932' or encoding='utf-16-le', or correct its ending."
    )


def find_separator(head: str, quote: bool) -> str:
    """The mark on whose count most of these lines agree. Failing any, spaces between numbers."""
    head = (_QUOTED.sub('"', head) if quote and '"' in head else head).strip("\n")
    lines = [line for line in _TITLES.sub("", head).split("\n") if line.strip()]
    # Of two that fit equally well, the later is more likely to be part of the values.
    marks = "\t;|" + "," * bool(_NO_DECIMAL_COMMA.search(head))
    counts = {m: [line.count(m) for line in lines if m in line] for m in marks if m in head}
    agreeing = {m: max(Counter(c).values()) for m, c in counts.items() if 3 * len(c) >= len(lines)}
    is_aligned = "  " in head and all(re.search(r"\d {2,}-?\d", line) for line in lines[-3:])
    if agreeing and not (is_aligned and agreeing.keys() == {"\t"}):
        return max(agreeing, key=agreeing.__getitem__)
    # Words with single spaces between them may be single values, as New York is.
    spaced = sum(bool(re.search(r'[\d"]\s+\S|\S\s+[-\d"]|\S\s\s+\S', line)) for line in lines)
    has_names = re.match(r'\s*\S*?([ \t]+\S|")', head) is not None
    return " " if has_names and 2 * spaced >= len(lines) else NO_SEPARATOR
