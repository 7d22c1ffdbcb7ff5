"""The commands. `parsing` describes their parameters."""

import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import betahat as bh

if TYPE_CHECKING:
    from betahat.cli.inputs import Input
    from betahat.report import Origin


def compare(
    data: str,
    formula: str,
    folds: str | None,
    report: Path | None,
    save: Path | None,
    metric: str | None,
    budget: float | None,
    repeats: int,
    groups: str | None,
    time: str | None,
    seed: int,
    read: list[str],
    scheduler: str | None,
    json: bool,
) -> None:
    """Cross-validate every suitable model, and rank them."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([save], [data], report)
    reading = inputs.read_options(read)
    source = inputs.open_data(data, reading)
    options = inputs.fold_options(folds or "10", repeats, groups, time, seed)
    if folds is None:
        del options["folds"]  # compare chooses them by the table's size.
    with _workers(scheduler):
        result = bh.compare(formula, source.data, metric=metric, budget=budget, **options)
        outputs.show("compare", {"comparison": result}, json, result.notes)
        if save is not None:
            outputs.save(result.best, save, reading, source.data)
        if report is not None:
            from betahat.report import write_report

            write_report(result, report, _origin("compare", data, source))


def fit(
    data: str,
    formula: str,
    model: str | None,
    settings: list[str],
    tune: bool,
    impute: bool,
    vcov: str | None,
    cv: str | None,
    report: Path | None,
    table: Path | None,
    save: Path | None,
    repeats: int,
    groups: str | None,
    time: str | None,
    seed: int,
    read: list[str],
    scheduler: str | None,
    json: bool,
) -> None:
    """Fit one model and print its summary."""
    from betahat.cli import fitting, inputs, outputs

    outputs.check_targets([save, table], [data], report)
    if table is not None:
        from betahat.inference.side_by_side.table import writer_for

        writer_for(table)  # To refuse its ending before any work.
    reading, covariance = inputs.read_options(read), fitting.read_vcov(vcov)
    source = inputs.open_data(data, reading)
    validating = cv is not None or report is not None
    options = inputs.fold_options(cv or "10", repeats, groups, time, seed)
    if repeats != 1 and not validating:
        raise bh.OptionError("--repeats needs --cv.")
    with _workers(scheduler):
        rows = fitting.with_roles(source.data, options, validating or tune or bool(groups or time))
        changed = inputs.settings("--set", settings)
        spec, notes = fitting.choose_spec(model, formula, changed, rows, seed)
        spec, steps = fitting.with_steps(spec, rows, impute=impute)
        spec, notes = fitting.tuned(spec, rows, seed) if tune else spec, notes + steps
        results: dict[str, Any] = {"fit": fitting.with_vcov(spec.fit(rows), covariance)}
        if validating:
            results["cv"] = bh.cv(spec, rows, **options)
    outputs.show("fit", results, json, [*notes, *(results["cv"].notes if validating else ())])
    if save is not None:
        outputs.save(results["fit"], save, reading, source.data)
    if table is not None:
        fitting.save_table(results["fit"], table)
    if report is not None:
        from betahat.report import write_fit_report

        origin = _origin("fit", data, source)
        write_fit_report(results["fit"], results["cv"], options, notes, report, origin)


def predict(
    model_file: Path,
    data: str,
    out: Path | None,
    type: str | None,
    new_levels: str | None,
    settings: list[str],
    keep: list[str],
    explain: int | None,
    read: list[str],
    json: bool,
) -> None:
    """Write a row of predictions for each row, as CSV."""
    from betahat.cli import inputs, outputs, predicting

    outputs.check_targets([out], [data, model_file])
    outputs.check_prediction_target(out, json)
    given = {"type": type, "new_levels": new_levels}
    options = {name: value for name, value in given.items() if value is not None}
    options |= inputs.settings("--set", settings)
    reading, kept = inputs.read_options(read), inputs.column_names(keep)
    with outputs.table_writer(out, json) as write:
        predicting.predict_file(model_file, data, reading, kept, options, explain, write)


def explore(data: str, report: Path | None, seed: int, read: list[str], json: bool) -> None:
    """Skim a table; find correlations, components and clusters."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([], [data], report)
    source = inputs.open_data(data, inputs.read_options(read), row_names="row name")
    result = bh.explore(source.data, seed)
    outputs.show("explore", {"exploration": result}, json)
    if report is not None:
        from betahat.report import write_report

        write_report(result, report, _origin("explore", data, source))


def pca(
    data: str,
    settings: list[str],
    save: Path | None,
    read: list[str],
    scheduler: str | None,
    json: bool,
) -> None:
    """Find the principal components of the columns of numbers."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([save], [data])
    options = inputs.options_of(bh.pca, "--set", settings, lists=("columns", "supplementary"))
    with _workers(scheduler):
        result = bh.pca(inputs.open_data(data, inputs.read_options(read)).data, **options)
    outputs.show("pca", {"pca": result}, json)
    if save is not None:
        result.save(save)


def compile() -> None:
    """Compile every model now, on all cores, so that no first call need wait."""
    from betahat.cli.compiling import compile_everything

    compile_everything()


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (compare, fit, predict, explore, pca, compile)
}


def _workers(scheduler: str | None) -> AbstractContextManager[object]:
    return nullcontext() if scheduler is None else bh.use(scheduler)


def _origin(command: str, name: str, source: "Input") -> "Origin":
    from betahat.cli.advice import in_flags
    from betahat.report import Origin

    typed = shlex.join(["betahat", *sys.argv[1:]])
    return Origin(Path(name).name, source.code, typed, partial(in_flags, command))
