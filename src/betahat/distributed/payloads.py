"""Pickles in which a table's frame is only a reference, so that the frame travels once.

Every fold, group and fit refers to the caller's frame. The frame goes to the workers as a payload
of its own, and what goes out or comes back names it by a digest of its bytes.
"""

import hashlib
import io
import pickle
import threading
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from betahat.data.sources import Source
from betahat.data.table import Table

# The first protocol that keeps an array read-only, which to a compiled kernel is part of its type.
_PROTOCOL = 5


class Payload:
    """Bytes that a worker opens once, however many tasks use them."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._opened: list[Any] = []
        self._lock = threading.Lock()

    def open(self, sources: Mapping[str, Source]) -> Any:
        with self._lock:
            if not self._opened:
                self._opened.append(unpack(self.content, sources))
            return self._opened[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload, (self.content,)

    def __sizeof__(self) -> int:
        """Dask weighs this in placing tasks."""
        return len(self.content)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def pack(value: Any, refer: Callable[[Source], str | None] = lambda source: None) -> bytes:
    """`refer` gives a source's digest, or None if the source is to go by value."""

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            return refer(item) if isinstance(item, Source) else None

        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, Table) and refer(item.source) is not None:
                return object.__new__, (Table,), item.shared_state()
            return super().reducer_override(item)

    stream = io.BytesIO()
    Packer(stream, _PROTOCOL).dump(value)
    return stream.getvalue()


def unpack(content: bytes, sources: Mapping[str, Source]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, reference: str) -> Source:
            return sources[reference]

    return Unpacker(io.BytesIO(content)).load()
