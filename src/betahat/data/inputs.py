"""The files that this process has read as data, so that no model or report replaces one."""

from pathlib import Path

from betahat.runtime.errors import OptionError
from betahat.runtime.files import PathLike

_READ: set[Path] = set()


def remember_input(file: Path) -> None:
    _READ.add(file.resolve())


def refuse_input(path: PathLike) -> None:
    target = Path(path).expanduser().resolve()
    if target in _READ and target.exists():
        raise OptionError(f"'{path}' is an input. Choose another name for the output.")
