"""What every result can do: print, hand over its tables, and plot."""

import importlib
import inspect
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from betahat.core.display import Summary
from betahat.core.docstrings import contents
from betahat.core.public_face import PublicFace, is_ours
from betahat.runtime.r_habits import NOT_METHODS, RENAMED, correct_habits

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result(PublicFace):
    """Subclasses that are dataclasses pass `repr=False`, to keep this printout."""

    _documented = "summary plot tables tidy glance augment save nobs"
    # For `help()`: the kinds of plot that `betahat.plots` offers for this very class.
    _plots: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_ours(cls):
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{contents(cls)}".lstrip()
            # Users never make one, so its fields are no part of its help.
            cls.__signature__ = inspect.Signature()  # type: ignore[attr-defined]

    def summary(self) -> Summary:
        """The full printout, as text in a terminal and as HTML in a notebook."""
        raise NotImplementedError

    def brief(self) -> Summary:
        """What `print` shows."""
        return self.summary()

    def tables(self) -> dict[str, pl.DataFrame]:
        """All of its tables by name: `tidy`, `glance` and any others."""
        return {name: getattr(self, name)() for name in ("tidy", "glance") if hasattr(self, name)}

    def plot(self, kind: str | None = None, ax: "Axes | None" = None, **options: Any) -> "Figure":
        """Draw a plot, and leave the showing to a notebook or to `pyplot.show`.

        Args:
            kind: One of those that the result's own help lists; by default the first that applies.
            ax: The matplotlib axes to draw on. A plot of several panels takes as many, or one.
            **options: Those of the kind, such as `data`, `column` or `top`. A wrong kind or option
                lists the right ones.

        Returns:
            The matplotlib figure.

        Examples:
            >>> bh.lm("medv ~ lstat", bh.dataset("Boston")).plot("curve", level=0.9)
        """
        # By name, so that no model depends on drawing code.
        return importlib.import_module("betahat.plots").draw(self, kind, ax, **options)

    def __repr__(self) -> str:
        return repr(self.brief())

    def _repr_html_(self) -> str:
        return self.brief()._repr_html_()


correct_habits(Result, RENAMED | NOT_METHODS)
