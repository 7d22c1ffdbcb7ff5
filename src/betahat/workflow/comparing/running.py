"""Validating the models of a comparison, as far as time allows."""

import math
from typing import Any

import numpy as np

from betahat.core.capabilities import task_of
from betahat.core.null import Null
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.runtime.executor import runs_here
from betahat.runtime.precompiling import precompile
from betahat.runtime.threads import thread_count
from betahat.workflow.comparing.lineup import Candidates
from betahat.workflow.resampling.cross_validation import cv
from betahat.workflow.resampling.plan import ValidationPlan

# Without a budget, a default model may take this long on one core, or this long for each row. So
# the models whose cost grows only as the rows do are never skipped for the table's height.
_MOST_SECONDS = 150.0
_MOST_SECONDS_PER_ROW = 2.5e-3
# The models are compiled by fitting them to at most this many rows.
_SAMPLE_ROWS = 1_500


def compile_models(lineup: Candidates, names: list[str], study: ValidationPlan) -> None:
    """Compile the default models on every core, the first time that they meet such a table."""
    if not runs_here():
        return
    tasks = {}
    # The slowest to fit are mostly the slowest to compile.
    for name in reversed(names):
        frame = lineup.frames[name]
        kind = "factors" if any(isinstance(x, Factor) for x in frame.predictors) else "numbers"
        tasks[f"{name} {task_of(frame)} {kind}"] = lineup.untuned.get(name, lineup.specs[name])
    height = study.table.height
    rows = np.arange(0, height, math.ceil(height / _SAMPLE_ROWS))
    precompile(_use_model, study.table.take(rows), tasks)


def _use_model(table: Table, spec: Spec[Any]) -> None:
    """The baseline, which has no kernels, serves for those of the folds and the scores."""
    if isinstance(spec, Null):
        cv(spec, table).summary()
    else:
        spec.fit(table).predict_for_scoring(table)


def affordable(
    lineup: Candidates, study: ValidationPlan, budget: float | None, automatic: bool
) -> tuple[dict[str, Spec[Any]], dict[str, str]]:
    """The specs to run, and why the others are not."""
    if budget is None and not automatic:
        return lineup.specs, {}
    fits = len(study.folds.splits)

    def cost(name: str, spec: Spec[Any]) -> float:
        return fits * spec.estimated_seconds(lineup.frames[name])

    costs = {name: cost(name, spec) for name, spec in lineup.specs.items()}
    if budget is None:
        # It must not depend on the threads, since it decides the result.
        usual = max(_MOST_SECONDS, _MOST_SECONDS_PER_ROW * len(study.rows))
        allowed = usual * len(study.folds.assignment)
    else:
        allowed = budget * thread_count()
    specs: dict[str, Spec[Any]] = {}
    too_slow, enough = {}, math.ceil(2 * sum(costs.values()) / thread_count())
    for name in sorted(costs, key=costs.__getitem__):
        untuned = lineup.untuned.get(name)
        if costs[name] <= allowed or not specs:
            specs[name] = lineup.specs[name]
        elif untuned is not None and cost(name, untuned) <= allowed:
            specs[name] = untuned
            lineup.notes.append(f"{name} was not tuned, to save time.")
        else:
            seconds = costs[name] / thread_count()
            about = f"{seconds:,.0f}" if seconds >= 1 else f"{seconds:.1g}"
            too_slow[name] = f"it would take about {about} s. To let it run, give budget={enough}."
    return specs, too_slow
