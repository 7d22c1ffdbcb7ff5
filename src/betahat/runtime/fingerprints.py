"""What compiled code depends on, so that a cache never serves code from other sources."""

import hashlib
import re
from functools import cache
from pathlib import Path

import numba

_PACKAGE = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(r"^from betahat\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def fingerprint_of(file: Path) -> bytes:
    """A hash of Numba's version, a file and every betahat module that it imports, at any remove."""
    reached, pending = set(), [file]
    while pending:
        source = pending.pop()
        if source not in reached:
            reached.add(source)
            pending += _imported_files(source)
    texts = [numba.__version__, *map(_text, sorted(reached))]
    return hashlib.sha256("".join(texts).encode()).digest()


@cache
def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8")


@cache
def _imported_files(file: Path) -> list[Path]:
    candidates = []
    for module, names in _OWN_IMPORT.findall(_text(file)):
        base = _PACKAGE.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        if base.is_dir():
            candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [path for path in candidates if path.is_file()]
