"""Every result's plots. `result.plot(kind)` arrives at `draw`; models import nothing from here."""

# Importing a module offers its plots.
from betahat.plots import (  # noqa: F401
    boundary,
    classifiers,
    clusters,
    coefficients,
    components,
    dependence,
    effects,
    fits,
    mixed,
    paths,
    residuals,
    selection,
    shapley,
    smooths,
    survival,
    tables,
    trees,
)
from betahat.plots.registry import draw, draw_alone, offered

__all__ = ["draw", "draw_alone", "offered"]
