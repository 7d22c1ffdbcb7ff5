"""One self-contained HTML page about a comparison, a fit or a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from betahat.core.fit import Fit
from betahat.report.exploring import exploration_page
from betahat.report.modelling import comparison_page, fit_page
from betahat.report.page import Origin, write_page
from betahat.runtime.files import PathLike
from betahat.workflow.comparing.comparison import Comparison
from betahat.workflow.exploration import Exploration
from betahat.workflow.resampling.cross_validation import Validation

__all__ = ["Origin", "write_fit_report", "write_report"]


def write_report(
    result: Comparison | Exploration, path: PathLike, origin: Origin | None = None
) -> None:
    if isinstance(result, Comparison):
        write_page(comparison_page(result, origin or Origin()), path)
    else:
        write_page(exploration_page(result, origin or Origin()), path)


def write_fit_report(
    fit: Fit,
    validation: Validation,
    cv_options: Mapping[str, Any],
    notes: Sequence[str],
    path: PathLike,
    origin: Origin,
) -> None:
    write_page(fit_page(fit, validation, cv_options, notes, origin), path)
