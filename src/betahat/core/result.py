"""What every result can do: print, hand over its tables, and plot."""

import importlib
from typing import TYPE_CHECKING, Any

import polars as pl

from betahat.core.display import Summary
from betahat.runtime.r_habits import RENAMED, Misspelt

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result:
    """Subclasses that are dataclasses pass `repr=False`, to keep this printout."""

    # The public names that a class adds. The manual lists them, and completion offers no others.
    _documented = "summary plot tables tidy glance augment save nobs"

    def summary(self) -> Summary:
        """The full printout."""
        raise NotImplementedError

    def brief(self) -> Summary:
        """What `print` shows."""
        return self.summary()

    def tables(self) -> dict[str, pl.DataFrame]:
        """The result as named tables, for JSON output and reports."""
        return {name: getattr(self, name)() for name in ("tidy", "glance") if hasattr(self, name)}

    def plot(self, kind: str | None = None, ax: "Axes | None" = None, **options: Any) -> "Figure":
        """Draw the result's usual plot, or the kind named."""
        # By name, so that no model depends on drawing code.
        return importlib.import_module("betahat.plots").draw(self, kind, ax, **options)

    def __repr__(self) -> str:
        return repr(self.brief())

    def _repr_html_(self) -> str:
        return self.brief()._repr_html_()

    def __dir__(self) -> list[str]:
        kinds, every = type(self).__mro__, super().__dir__()
        shown = {name for kind in kinds for name in vars(kind).get("_documented", "").split()}
        for kind in kinds:
            if not kind.__module__.startswith("betahat."):  # A user's own subclass.
                shown.update(vars(kind), vars(kind).get("__annotations__", ()))
        return [name for name in every if name in shown or name.startswith("__")]


for _name, _spelling in (RENAMED | {"anova": "bh.anova(fit)"}).items():
    setattr(Result, _name, Misspelt(_name, _spelling))
