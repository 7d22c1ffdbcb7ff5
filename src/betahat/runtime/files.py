"""Writing a file so that a failure leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from betahat.runtime.errors import BetahatError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once everything is on disk."""
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".betahat-{secrets.token_hex(6)}.part"
    try:
        if target.exists() and not target.is_file():
            raise BetahatError(f"Cannot write '{path}': it is not a regular file.")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BetahatError(f"Cannot write '{path}': {error.strerror or error}.") from error
