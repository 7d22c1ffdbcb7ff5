"""Statistical learning for Python, with R's formulas and R's numbers.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import gc
import sys
from types import ModuleType

import lazy_loader

__version__ = "0.1.0"
_MANY_MODULES = 100
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # Importing makes many objects and no garbage, so collecting meanwhile only costs time.
    collecting, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        value = globals()[name] = _import_name(name)
    finally:
        if collecting and len(sys.modules) > loaded + _MANY_MODULES and not gc.get_freeze_count():
            # This moves them to the oldest generation, sparing them a visit in each younger one.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
    return value


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing the folder `svm` would otherwise hide the function of that name.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
