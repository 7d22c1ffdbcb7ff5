"""Mixed models: the residuals, and the random effects of each level."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from betahat.data.table import Data
from betahat.inference.tables import critical_value
from betahat.mixed.fit import MixedFit
from betahat.plots import marks, series, style
from betahat.plots.registry import plot
from betahat.plots.residuals import against, normal_quantiles
from betahat.plots.wording import intervals_note, joined, shown_note
from betahat.runtime.errors import OptionError, listing
from betahat.runtime.records import OpenShare

_MOST_NAMED, _MOST_SHOWN = 40, 400


@plot("diagnostics", MixedFit, panels=(2, 2), usual=True)
def diagnostics(fit: MixedFit, axes: list[Axes], data: Data = None) -> None:
    """The last two panels are of the first random effect."""
    residuals(fit, axes[0], data)
    qq(fit, axes[1], data)
    caterpillar(fit, axes[2], names=False)
    modes = _effects(fit, None, None)["estimate"].to_numpy()
    normal_quantiles(axes[3], modes, "Q-Q of random effects", "Conditional mode")


@plot("residuals", MixedFit)
def residuals(fit: MixedFit, ax: Axes, data: Data = None) -> None:
    frame = fit.training_frame(data).counted()
    names = "Fitted value" if fit.link_name == "identity" else "Linear predictor", "Scaled residual"
    against(ax, fit._link(frame), fit.pearson_residuals(frame), "Residuals against fitted", *names)


@plot("qq", MixedFit)
def qq(fit: MixedFit, ax: Axes, data: Data = None) -> None:
    scaled = fit.pearson_residuals(fit.training_frame(data).counted())
    normal_quantiles(ax, scaled, "Normal Q-Q", "Scaled residual")


@plot("caterpillar", MixedFit)
def caterpillar(
    fit: MixedFit,
    ax: Axes,
    group: str | None = None,
    term: str | None = None,
    level: OpenShare = 0.95,
    names: bool = True,
) -> None:
    """One random effect at each level, in order, with its conditional interval."""
    table = _effects(fit, group, term).sort("estimate", descending=True)
    ranks = np.linspace(0, table.height - 1, min(table.height, _MOST_SHOWN)).round().astype(int)
    shown, is_named = table[ranks], names and table.height <= _MOST_NAMED
    middle = shown["estimate"].to_numpy()
    margin = critical_value(level, np.inf) * shown["std_error"].to_numpy()
    positions = marks.name_rows(ax, shown["level"].to_list()) if is_named else table.height - ranks
    effects = series.Series("", positions, middle, (middle - margin, middle + margin))
    series.dots(ax, [effects], upright=False, size=4 if is_named else 2)
    marks.guide(ax, x=0)
    if not is_named:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    note = joined(intervals_note(level), shown_note(len(ranks), table.height, "levels"))
    title = f"Random effects of {table['group'][0]}"
    style.caption(ax, title, table["term"][0], "" if is_named else "Rank", note)


def _effects(fit: MixedFit, group: str | None, term: str | None) -> pl.DataFrame:
    """Of the first random column that has these names."""
    start = 0
    for own, name in fit.components:
        if group in (None, own.group_name) and term in (None, name):
            return fit.random_effects.slice(start, own.levels)
        start += own.levels
    known = listing(f"'{name}' of '{own.group_name}'" for own, name in fit.components)
    raise OptionError(f"The model has no such random effect. It has: {known}.")
