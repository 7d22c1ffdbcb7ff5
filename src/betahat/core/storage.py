"""The saved file: a zip of versioned JSON and `.npy` arrays. It holds no code."""

import dataclasses
import io
import json
import math
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import betahat
from betahat.data.inputs import refuse_input
from betahat.runtime import limits
from betahat.runtime.arrays import Array
from betahat.runtime.errors import BetahatError, ModelFileError
from betahat.runtime.files import PathLike, atomic_write
from betahat.runtime.records import Record, conform, field_types, require

FORMAT_VERSION = 1
_MANIFEST = "model.json"


class Saveable(Record):
    """A record that may be the whole of a file."""

    def save(self, path: PathLike) -> None:
        """Write to a file that `betahat.load` opens. A failure leaves any old file whole."""
        refuse_input(path)
        arrays: list[Array] = []
        manifest = {
            "format": "betahat",
            "version": FORMAT_VERSION,
            "written_by": betahat.__version__,
            "model": _encode(self, arrays),
        }
        with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            text = json.dumps(manifest, allow_nan=False)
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
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": [_encode(pair, arrays) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(np.asarray(value, order="C"))
        return {"array": len(arrays) - 1}
    kind = type(value).__name__
    if Record.registry.get(kind) is not type(value):
        raise BetahatError(f"This model holds a {kind}, which a model file cannot store.")
    record = value.for_saving()
    names = [
        field.name for field in dataclasses.fields(record) if field.metadata.get("saved", True)
    ]
    return {"record": kind, "fields": {n: _encode(getattr(record, n), arrays) for n in names}}


def load(path: PathLike) -> Any:
    """Open a model that `save` wrote. Nothing in the file is run, and all of it is checked."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limits.MODEL_FILE_BYTES:
                raise ModelFileError(
                    f"'{path}' unpacks past the limit of {limits.MODEL_FILE_BYTES >> 30} GB."
                )
            manifest = json.loads(archive.read(_MANIFEST))
            require(manifest["format"] == "betahat", "format name")
            if manifest["version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"'{path}' has format version {manifest['version']}, and this betahat reads "
                    f"up to {FORMAT_VERSION}. Upgrade betahat."
                )
            return conform(_decode(manifest["model"], archive), Saveable)
    except ModelFileError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelFileError(f"Cannot open '{path}': {error.strerror}.") from error
    except Exception as error:  # A damaged file can fail in any way.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise ModelFileError(f"'{path}' is damaged, or not a betahat model: {cause}") from error


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return tuple(_decode(item, archive) for item in value)
        case {"float": str(text)}:
            return float(text)
        case {"dict": list(pairs)}:
            return dict(_decode(pairs, archive))
        case {"array": int(number)}:
            return _decode_array(archive.read(f"{number}.npy"))
        case {"record": str(kind), "fields": dict(fields)}:
            return _decode_record(kind, {k: _decode(v, archive) for k, v in fields.items()})
    require(not isinstance(value, dict), "entry")
    return value


def _decode_array(content: bytes) -> Array:
    """A view of the bytes, so that a false header cannot ask for memory."""
    stream = io.BytesIO(content)
    require(np.lib.format.read_magic(stream) == (1, 0), "array version")
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.kind in "biuf" and not by_column, "array type")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)


def _decode_record(kind: str, fields: dict[str, Any]) -> Record:
    record_type = _record_type(kind)
    hints = field_types(record_type)
    for name, value in fields.items():
        require(record_type.__dataclass_fields__[name].metadata.get("saved", True), name)
        try:
            fields[name] = conform(value, hints[name])
        except TypeError:
            require(False, f"{kind}.{name}")
    record = record_type.from_fields(fields)
    record.check()
    return record


def _record_type(kind: str) -> type[Record]:
    """Records register on import. A spec is exported under its own name, so try that first."""
    import_module("betahat.core.fit")
    for name in sorted(betahat.__all__, key=lambda name: name != kind):
        if kind in Record.registry:
            break
        getattr(betahat, name)
    require(kind in Record.registry, f"or unknown part '{kind}'")
    return Record.registry[kind]
