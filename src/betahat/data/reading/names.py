"""Columns' names: one for each, and spelt as the caller expects."""

import re
from collections import Counter
from collections.abc import Sequence

from betahat.data.reading.options import Options
from betahat.runtime.errors import DataError, listing, suggestion, warn


def distinct_names(given: Sequence[str]) -> list[str]:
    taken, repeats = set(given), Counter[str]()
    names: dict[str, None] = {}
    renamed = []
    for position, own in enumerate(given, 1):
        name = stem = own or f"V{position}"
        while name in names or (name != own and name in taken):
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
        renamed += [f"column {position} is '{name}'"] * (name != own)
    if renamed:
        warn(f"The header has empty or repeated names, so {listing(renamed, 5)}.")
    return list(names)


def require_typed_names(names: Sequence[str], options: Options) -> None:
    if absent := [name for name in options.types or {} if name not in names]:
        others = f" (nor {listing(absent[1:])})" if absent[1:] else ""
        raise DataError(f"it has no column '{absent[0]}'{others}. {suggestion(absent[0], names)}")


def spelt_as(names: Sequence[str], options: Options) -> Sequence[str]:
    """A name in `types` that is absent replaces the only one that is like it."""
    wanted = options.types or {}
    if not (absent := set(wanted).difference(names)):
        return names
    counts = Counter(map(_letters, [*names, *absent]))
    twins = {_letters(name): name for name in absent if counts[_letters(name)] == 2}
    others = set(names).difference(wanted)
    renamed = {n: twins[_letters(n)] for n in names if n in others and _letters(n) in twins}
    if renamed:
        warn(f"Some names are spelt otherwise: {listing(map(' for '.join, renamed.items()))}.")
    return [renamed.get(name, name) for name in names]


def _letters(name: str) -> str:
    """Without case or the marks between words. Those beside digits stay, as x1_1 is not x11."""
    return re.sub(r"(?<=[^\W\d_])[ ._-](?=[^\W\d_])", "", name).casefold()
