"""Holding off Python's garbage collector, for work that makes many objects that stay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 20_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For importing and compiling, of which collections would take an eighth."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # This moves them to the oldest generation, sparing them a visit in each younger one.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
