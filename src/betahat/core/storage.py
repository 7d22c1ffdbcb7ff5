"""The saved file: a zip of versioned JSON and `.npy` arrays. It holds no code."""

import dataclasses
import io
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import betahat
from betahat.core.migrations import FORMAT_VERSION, migrated
from betahat.data.inputs import refuse_input
from betahat.runtime import limits
from betahat.runtime.arrays import Array, frozen
from betahat.runtime.errors import ModelFileError
from betahat.runtime.files import PathLike, atomic_write
from betahat.runtime.records import RECORD_TYPES, TAGS, Record, conform, field_types, require

_MANIFEST = "model.json"
_HEADER_BYTES = 128


class Saveable(Record):
    """A record that may be the whole of a file."""

    def save(self, path: PathLike) -> None:
        """Write a file that `bh.load` opens. A failure leaves any old file whole.

        Args:
            path: The file, by custom ending in ".bh".

        Examples:
            >>> bh.lm("medv ~ lstat", bh.dataset("Boston")).save("line.bh")
        """
        refuse_input(path)
        arrays: list[Array] = []
        manifest = {
            "format": "betahat",
            "version": FORMAT_VERSION,
            "written_by": betahat.__version__,
            "model": _encode(self, arrays),
        }
        text = json.dumps(manifest, allow_nan=False)
        try:
            _require_size(path, len(text) + sum(array.nbytes + _HEADER_BYTES for array in arrays))
            _decode(json.loads(text)["model"], lambda number: frozen(arrays[number]))
        except (ValueError, TypeError) as error:
            raise ModelFileError(
                f"This model cannot be saved, as it would not open: {error}"
            ) from error
        with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
            for number, array in enumerate(arrays):
                with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, array, version=(1, 0), allow_pickle=False)


def _encode(value: Any, arrays: list[Array]) -> Any:
    """JSON in which every object says what it stands for."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return list(value) if _are_plain(value) else [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": [_encode(pair, arrays) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(np.asarray(value, order="C"))
        return {"array": len(arrays) - 1}
    if type(value) not in TAGS:
        raise ModelFileError(
            f"This model holds a {type(value).__name__}, which a model file cannot store."
        )
    record = value.for_saving()
    names = [
        field.name for field in dataclasses.fields(record) if field.metadata.get("saved", True)
    ]
    return {
        "record": TAGS[type(value)],
        "fields": {n: _encode(getattr(record, n), arrays) for n in names},
    }


def _are_plain(items: Sequence[Any]) -> bool:
    """Whether JSON holds them as they are. A factor's levels are too many to go one by one."""
    kinds = set(map(type, items))
    return kinds <= {str, int} or (kinds == {float} and all(map(math.isfinite, items)))


def load(path: PathLike) -> Any:
    """Open a file that `save` wrote, in this release or any earlier one.

    Args:
        path: The file. Nothing in it is run, and all of it is checked.

    Returns:
        What was saved. It holds no training rows, so methods that need them take `data`.

    Examples:
        >>> bh.lm("medv ~ lstat", bh.dataset("Boston")).save("line.bh")
        >>> bh.load("line.bh").predict({"lstat": [5, 10]})
    """
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            _require_size(path, sum(entry.file_size for entry in archive.infolist()))
            manifest = json.loads(archive.read(_MANIFEST))
            require(manifest["format"] == "betahat", "format name")
            if manifest["version"] > FORMAT_VERSION:
                raise _NewerError(f"has format version {manifest['version']}")
            model = migrated(manifest["model"], manifest["version"])
            return conform(_decode(model, partial(_read_array, archive)), Saveable)
    except ModelFileError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelFileError(f"Cannot open '{path}': {error.strerror}.") from error
    except _NewerError as error:
        raise ModelFileError(
            f"'{path}' {error}, so it is newer than betahat {betahat.__version__}, or damaged. "
            f"It says that {manifest.get('written_by')} wrote it. Upgrade betahat."
        ) from None
    except Exception as error:  # A damaged file can fail in any way.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise ModelFileError(f"'{path}' is damaged, or not a betahat model: {cause}") from error


class _NewerError(Exception):
    """A file holds something that a later release may have added."""


def _require_size(path: PathLike, size: int) -> None:
    if size > limits.MODEL_FILE_BYTES:
        raise ModelFileError(
            f"'{path}' unpacks past the limit of {limits.MODEL_FILE_BYTES >> 30} GB."
        )


def _decode(value: Any, array_at: Callable[[int], Array]) -> Any:
    match value:
        case list():
            return tuple(value if _are_plain(value) else (_decode(v, array_at) for v in value))
        case {"float": str(text)}:
            return float(text)
        case {"dict": list(pairs)}:
            return dict(_decode(pairs, array_at))
        case {"array": int(number)}:
            return array_at(number)
        case {"record": str(tag), "fields": dict(fields)}:
            return _decode_record(tag, {k: _decode(v, array_at) for k, v in fields.items()})
    require(not isinstance(value, dict), "entry")
    return value


def _read_array(archive: zipfile.ZipFile, number: int) -> Array:
    """A view of the bytes, so that a false header cannot ask for memory."""
    content = archive.read(f"{number}.npy")
    stream = io.BytesIO(content)
    require(np.lib.format.read_magic(stream) == (1, 0), "array version")
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.kind in "biuf" and not by_column, "array type")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)


def _decode_record(tag: str, fields: dict[str, Any]) -> Record:
    record_type = _record_type(tag)
    hints = field_types(record_type)
    for name, value in fields.items():
        if name not in hints:
            raise _NewerError(f"gives '{tag}' a field '{name}'")
        require(record_type.__dataclass_fields__[name].metadata.get("saved", True), name)
        try:
            fields[name] = conform(value, hints[name])
        except TypeError:
            require(False, f"{tag}.{name}")
    record = record_type.from_fields(fields)
    record.check()
    return record


def _record_type(tag: str) -> type[Record]:
    """Records register on import, so import the name that the tag begins with, and else all."""
    import_module("betahat.core.fit")
    for name in sorted(betahat.__all__, key=lambda name: name != tag.partition(".")[0]):
        if tag in RECORD_TYPES:
            break
        getattr(betahat, name)
    if tag not in RECORD_TYPES:
        raise _NewerError(f"has an unknown part '{tag}'")
    return RECORD_TYPES[tag]
