"""The report's section on single predictions."""

import numpy as np

from betahat.explain.shapley import shap
from betahat.plots import marks
from betahat.report.findings import Verdict
from betahat.report.page import Section
from betahat.runtime.errors import BetahatError, collect_warnings

_ROWS, _SAMPLES = 150, 10
# The cost of sampled values grows with the square of the columns.
_MOST_COLUMNS = 100


def reasons(verdict: Verdict) -> Section:
    fit, section = verdict.fit, Section("Why each row gets its prediction")
    columns = fit.blueprint.columns
    if not 1 < len(columns) <= _MOST_COLUMNS:
        return section
    table = fit.training_frame().used_table
    rows = marks.sample_rows(table.height, _ROWS)
    try:
        with collect_warnings():
            explanation = shap(fit, table.take(rows), samples=_SAMPLES)
    except BetahatError as error:
        section.text.append(f"There are no SHAP values. {error}")
        return section
    section.text.append(
        f"SHAP values split each prediction among the predictors. Here they are "
        f"{'exact' if explanation.exact else 'estimated'}, for {len(rows):,} training rows. They "
        "say what the model does, and not what causes what."
    )
    section.plot(explanation, "beeswarm")
    # A row's plot quotes its cells.
    if not any(column in verdict.free_text for column in columns):
        distances = np.nan_to_num(np.abs(explanation.prediction - explanation.base))
        row = int(distances.argmax())
        number = table.row_number(int(rows[row]))
        section.plot(
            explanation, "waterfall", row=row, title=f"The furthest from the base: row {number:,}"
        )
    return section
