"""Random streams derived from one seed, so that no result depends on who runs which task."""

import zlib

import numpy as np

from betahat.runtime.arrays import Array


def _sequence(seed: int, task: tuple[int | str, ...]) -> np.random.SeedSequence:
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in task]
    return np.random.SeedSequence(seed, spawn_key=key)


def generator(seed: int, *task: int | str) -> np.random.Generator:
    """An independent stream for the task, as in `generator(seed, "folds", repeat)`."""
    return np.random.default_rng(_sequence(seed, task))


def task_seeds(seed: int, count: int, *task: int | str) -> Array:
    """One 64-bit state per subtask, for generators inside kernels."""
    return _sequence(seed, task).generate_state(count, np.uint64)
