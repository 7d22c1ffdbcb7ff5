"""Which plots a result has, and drawing one of them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.core.fit import Fit
from betahat.core.public_face import UnknownOption
from betahat.data.table import as_table
from betahat.linear.stepwise.step import StepFit
from betahat.plots.style import SIZE, STYLE, dress, keep_text_literal
from betahat.runtime.errors import OptionError, listing
from betahat.runtime.records import checked
from betahat.workflow.wrappers import CompositeFit

Panels = tuple[int, int]
Arrangement = Callable[[Any, dict[str, Any]], Panels]
Paint = Callable[[Any], None]
Painter = TypeVar("Painter", bound=Callable[..., None])


@dataclass(frozen=True)
class Plot:
    kind: str
    # Takes the result, the axes, and options by name, which are checked against their types.
    paint: Callable[..., None]
    result_type: type
    applies: Callable[[Any], object]
    # Rows and columns of axes, or a function of the result and the options that gives them.
    # With several, `paint` is given a list of them.
    panels: Panels | Arrangement
    usual: bool


_PLOTS: list[Plot] = []


def plot(
    kind: str,
    *result_types: type,
    when: Callable[[Any], object] = lambda _: True,
    panels: Panels | Arrangement = (1, 1),
    usual: bool = False,
) -> Callable[[Painter], Painter]:
    """Offer a plot for these results. The `usual` one of the nearest class is the default."""

    def register(paint: Painter) -> Painter:
        _PLOTS.extend(Plot(kind, paint, each, when, panels, usual) for each in result_types)
        return paint

    return register


def inner_fit(result: object) -> Fit | None:
    """The fit that a tuned, stepwise or other wrapper stands on."""
    if isinstance(result, CompositeFit):
        return result.inner
    return result.best if isinstance(result, StepFit) else None


def innermost(fit: Fit) -> Fit:
    inner = inner_fit(fit)
    return fit if inner is None else innermost(inner)


def offered(result: object) -> dict[str, tuple[Plot, Any]]:
    """Each kind with the result that it is drawn from, the default first."""
    order = type(result).__mro__
    own = [p for p in _PLOTS if p.result_type in order and p.applies(result)]
    own.sort(key=lambda entry: (not entry.usual, order.index(entry.result_type)))
    entries = [(entry, result) for entry in own if entry.result_type is not Fit]
    if (inner := inner_fit(result)) is not None:
        entries += [pair for pair in offered(inner).values() if pair[0].result_type is not Fit]
    # What any fit offers comes from its predictions, and those must pass through the wrapper.
    entries += [(entry, result) for entry in own if entry.result_type is Fit]
    kinds: dict[str, tuple[Plot, Any]] = {}
    for entry, source in entries:
        kinds.setdefault(entry.kind, (entry, source))
    return kinds


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then again each figure that pyplot still has open."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if "inline" in mpl.get_backend():
            import matplotlib.pyplot as plt

            plt.close(self)
        return {}


def draw(result: object, kind: str | None = None, ax: Any = None, **options: Any) -> Figure:
    """Draw on `ax`, or on a new pyplot figure, and return the figure. It is never shown."""
    paint, panels = _choose(result, kind, options)
    if ax is not None:
        return _paint(paint, _divided(ax, panels))
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=SIZE, layout="constrained", FigureClass=_ShownOnce)
    try:
        return _paint_whole(figure, paint, panels)
    except BaseException:
        plt.close(figure)
        raise


def draw_alone(result: object, kind: str | None = None, **options: Any) -> Figure:
    """Draw on a figure that pyplot does not know of, and that needs no display."""
    figure = Figure(figsize=SIZE, layout="constrained")
    return _paint_whole(figure, *_choose(result, kind, options))


def _choose(result: object, kind: str | None, options: dict[str, Any]) -> tuple[Paint, Panels]:
    """What draws the plot on some axes, and how many it needs."""
    kinds = offered(result)
    if not kinds:
        raise OptionError(f"A {type(result).__name__} has no plots.")
    name = next(iter(kinds)) if kind is None else str(kind).lower().replace("-", "_")
    if name not in kinds:
        raise OptionError(f"This result has no plot '{kind}'. It has: {listing(kinds, 30)}.")
    chosen, source = kinds[name]
    known = dict(list(inspect.signature(chosen.paint).parameters.items())[2:])
    for option, value in options.items():
        if option not in known:
            raise UnknownOption(f"The plot '{name}'", option, *known)
        options[option] = checked(option, value, known[option].annotation)
    while result is not source and options.get("data") is not None:
        # New rows reach an inner fit as its own did.
        if isinstance(result, CompositeFit):
            options["data"] = result.for_inner(as_table(options["data"]))
        result = inner_fit(result)
    panels = chosen.panels(source, options) if callable(chosen.panels) else chosen.panels
    return partial(chosen.paint, source, **options), panels


def _paint_whole(figure: Figure, paint: Paint, panels: Panels) -> Figure:
    """On a figure of our own, which a plot may resize."""
    if panels != (1, 1):
        figure.set_size_inches(4.4 * panels[1], 3.4 * panels[0])
    figure.set(gid="betahat", facecolor="white")
    with mpl.rc_context(STYLE):
        axes = figure.subplots(*panels, squeeze=False)
    return _paint(paint, list(axes.flat))


def _divided(given: Any, panels: Panels) -> list[Axes]:
    """The caller's axes. Where one is given for several panels, they share its place."""
    axes, count = list(np.ravel(given)), panels[0] * panels[1]
    if not all(isinstance(each, Axes) for each in axes) or len(axes) not in (1, count):
        several = f", or {count} of them" if count > 1 else ""
        raise OptionError(f"ax must be a matplotlib Axes{several}.")
    if len(axes) == count:
        return axes
    place = axes[0].get_subplotspec()
    if place is None:
        raise OptionError(f"This plot needs a subplot, or {count} axes.")
    first, *others = place.subgridspec(*panels, wspace=0.3, hspace=0.5)
    axes[0].set_subplotspec(first)
    return [axes[0], *(axes[0].figure.add_subplot(cell) for cell in others)]


def _paint(paint: Paint, axes: list[Axes]) -> Figure:
    with mpl.rc_context(STYLE):
        for ax in axes:
            dress(ax)
        paint(axes if len(axes) > 1 else axes[0])
        for ax in axes:
            keep_text_literal(ax)
    figure = axes[0].figure.figure
    assert isinstance(figure, Figure)
    return figure
