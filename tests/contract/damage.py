"""Seeded damage to a model file that still leaves a valid zip, so that it reaches the checks."""

import io
import json
import random
import warnings
import zipfile

import numpy as np

import betahat as bh

ODD_VALUES = [None, True, -1, 0, 1, 3, 2**40, 0.5, "", "x2", "log(", [], [0], {"float": "nan"}]
ODD_VALUES += [{"array": 0}, {"array": 1}, {"dict": []}]


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def _damage_manifest(content, stream):
    manifest = json.loads(content)
    parent, key = stream.choice(list(_places(manifest["model"])))
    if stream.random() < 0.25:
        del parent[key]
    else:
        parent[key] = stream.choice(ODD_VALUES)
    return json.dumps(manifest)


def _damage_array(content, stream):
    array = np.load(io.BytesIO(content))
    if array.size and array.ndim and stream.random() < 0.6:
        value = stream.choice([-(2**31), -2, -1, 0, 1, 2, 200, 2**31 - 1])
        array.flat[stream.randrange(array.size)] = np.array(value).astype(array.dtype)
    else:
        array = np.atleast_1d(array)
        reshaped = [array[:0], array[1:], array[..., :-1], array[None], array.ravel(), array[::-1]]
        array = stream.choice([*reshaped, array.astype(bool), np.concatenate([array, array])])
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(array))
    return buffer.getvalue()


def assert_damage_is_harmless(model, use, path, times, seed=0):
    """Each damaged copy is refused, or else `use` works on it or raises one of our errors."""
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    stream, refused = random.Random(seed), 0
    for _ in range(times):
        name = "model.json" if stream.random() < 0.4 else stream.choice(list(entries))
        damage = _damage_manifest if name == "model.json" else _damage_array
        with zipfile.ZipFile(path, "w") as archive:
            for entry, content in (entries | {name: damage(entries[name], stream)}).items():
                archive.writestr(entry, content)
        try:
            with warnings.catch_warnings(action="ignore"):
                use(bh.load(path))
        except bh.BetahatError:
            refused += 1
    assert refused > times / 10
