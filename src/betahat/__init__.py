"""Statistical learning for Python, with R's formulas and R's numbers.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import gc
import sys
from importlib import import_module
from types import ModuleType

import lazy_loader

from betahat.runtime import r_habits as _habits

__version__ = "0.1.0"
_MANY_MODULES = 100
_R_SPELLINGS = _habits.METHODS | _habits.RENAMED
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__ and (spelling := _R_SPELLINGS.get(name)):
        raise AttributeError(f"In betahat, write {spelling} for {name}.")
    # Importing makes many objects and no garbage, so collecting meanwhile only costs time.
    collecting, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        value = globals()[name] = _import_name(name)
        import_module("betahat.core.docstrings").document_export(value)
    finally:
        if collecting and len(sys.modules) > loaded + _MANY_MODULES and not gc.get_freeze_count():
            # This moves them to the oldest generation, sparing them a visit in each younger one.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
    return value


# The first import of the folder `svm` would hide the function of that name, so get that over with.
# lazy_loader's own guard is a subclass of module, which Dask cannot pickle.
sys.modules[__name__].__class__ = ModuleType
import_module("betahat.svm")
del globals()["svm"]
