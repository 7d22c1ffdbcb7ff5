"""Statistical learning for Python, with R's formulas and R's numbers.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import gc

import lazy_loader

__version__ = "0.1.0"
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # Importing makes many objects and no garbage, so collecting meanwhile only costs time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        value = globals()[name] = _import_name(name)
    finally:
        if collecting:
            gc.enable()
    return value
