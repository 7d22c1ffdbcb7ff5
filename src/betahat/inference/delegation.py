"""Reaching the model inside a tuned fit, a pipeline or a selection."""

from betahat.core.fit import Fit
from betahat.data.table import Table


def final_model(fit: Fit) -> Fit:
    """The fit that makes this one's predictions."""
    delegate = fit.delegate()
    return fit if delegate is None else final_model(delegate.fit)


def rows_for_final_model(fit: Fit, table: Table) -> Table:
    delegate = fit.delegate()
    return (
        table if delegate is None else rows_for_final_model(delegate.fit, delegate.convert(table))
    )
