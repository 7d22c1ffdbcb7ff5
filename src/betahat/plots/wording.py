"""Users' names cut to fit a plot, the notes under its title, and refusals."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from betahat.core.display import printable
from betahat.runtime.errors import OptionError, suggestion

_QUOTED = re.compile(r"`((?:[^`\\]|\\.)+)`")


def short(text: object, most: int = 32) -> str:
    """The text on one line. Words lose their end; a term or a code, which may end in a level or
    a number, loses its middle.
    """
    line = _one_line(text)
    if len(line) <= most:
        return line
    if line.count(" ") > 1 and "`" not in line:
        return f"{line[: most - 1].rstrip()}…"
    if (names := len(_QUOTED.findall(line))) and line.count("`") == 2 * names:
        each = max((most - len(_QUOTED.sub("", line))) // names, most // 3)
        line = _QUOTED.sub(lambda match: short(match[1], each), line)
    return line if len(line) <= most else f"{line[: most - most // 3 - 1]}…{line[-(most // 3) :]}"


def short_names(names: Sequence[object], most: int = 32) -> list[str]:
    """Names that would be cut to the same text show instead where they begin to differ."""
    lines, labels = list(map(_one_line, names)), [short(name, most) for name in names]
    alike = defaultdict(list)
    for at, label in enumerate(labels):
        alike[label].append(at)
    for group in alike.values():
        shared, head = _shared_start([lines[at] for at in group]), most // 3
        start = max(shared.rfind(" ") + 1, len(shared) - head)
        if len({lines[at] for at in group}) > 1 and start > head:
            rests = short_names([lines[at][start:] for at in group], max(most - head - 1, 8))
            for at, rest in zip(group, rests, strict=True):
                labels[at] = f"{shared[:head]}…{rest}"
    return labels


def _shared_start(lines: Sequence[str]) -> str:
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*lines, strict=False))
    return "".join(letters[0] for letters in same)


def _one_line(text: object) -> str:
    return printable(str(text).replace("\n", " "))


def shown_note(shown: int, count: int, noun: str = "rows", how: str = "A sample of") -> str:
    return f"{how} {shown:,} of {count:,} {noun}" if shown < count else ""


def joined(*notes: str) -> str:
    return ". ".join(filter(None, notes))


def intervals_note(level: float) -> str:
    return f"With {100 * level:g}% intervals"


def one_of(name: str, known: Collection[str], refusal: str) -> str:
    if name not in known:
        raise OptionError(f"{refusal} '{name}'. {suggestion(name, known)}")
    return name
