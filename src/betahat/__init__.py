"""Statistical learning for Python, with R's formulas and R's numbers.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import sys
from importlib import import_module
from types import ModuleType

import lazy_loader

from betahat.runtime import r_habits as _habits
from betahat.runtime.collector import collector_paused as _collector_paused

__version__ = "0.2.0"
_R_SPELLINGS = _habits.NOT_FUNCTIONS | _habits.OTHER_FUNCTIONS | _habits.RENAMED
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__ and (spelling := _R_SPELLINGS.get(name)):
        raise _habits.advice(name, spelling)
    with _collector_paused():
        value = globals()[name] = _import_name(name)
        import_module("betahat.core.docstrings").document_export(value)
    return value


# The first import of the folder `svm` would hide the function of that name, so get that over with.
# lazy_loader's own guard is a subclass of module, which Dask cannot pickle.
sys.modules[__name__].__class__ = ModuleType
import_module("betahat.svm")
del globals()["svm"]
