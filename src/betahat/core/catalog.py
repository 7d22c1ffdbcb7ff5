"""The models that the package exports. Exporting a spec is all it takes to be listed."""

from typing import Any

import betahat
from betahat.core.spec import Model
from betahat.runtime.errors import OptionError, suggestion


def _plain(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")


def _models(names: list[str]) -> list[type[Model[Any]]]:
    exports = (getattr(betahat, name) for name in names if name[0].isupper())
    return [item for item in exports if isinstance(item, type) and issubclass(item, Model)]


def models() -> list[type[Model[Any]]]:
    return _models(betahat.__all__)


def model_named(name: str) -> type[Model[Any]]:
    """The spec for a name such as `lm` or `cv_glmnet`, importing no other model."""
    for model in _models([known for known in betahat.__all__ if _plain(known) == _plain(name)]):
        return model
    known = {_plain(model.__name__) for model in models()}
    functions = [
        export for export in betahat.__all__ if export.islower() and _plain(export) in known
    ]
    raise OptionError(f"There is no model '{name}'. {suggestion(name, functions)}")
