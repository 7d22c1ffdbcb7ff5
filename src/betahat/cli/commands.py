"""The commands and their arguments."""

import shlex
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import betahat as bh

if TYPE_CHECKING:
    from betahat.cli.inputs import Input
    from betahat.report import Origin

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


DataArgument = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A file, a built-in data set, or - for standard input."),
]
FormulaArgument = Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "y ~ .".')]
Save = Annotated[Path | None, _option("FILE", "Write the fitted model here.")]
Report = Annotated[Path | None, _option("FILE.html", "Write the findings and plots here.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result's tables as JSON.")]
Seed = Annotated[int, _option("N", "The seed of the folds and of the model; 0 by default.")]
Repeats = Annotated[int, _option("N", "Cross-validate this many times.")]
Groups = Annotated[str | None, _option("COLUMN", "Keep each group in one fold.")]
Time = Annotated[str | None, _option("COLUMN", "Predict each fold from earlier rows alone.")]
Scheduler = Annotated[str | None, _option("ADDRESS", "Run on this Dask scheduler's workers.")]
Read = Annotated[
    list[str] | None,
    _option("OPTION=VALUE", "How to read DATA, as in header=false, missing=-99 or sheet=2024."),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"betahat {bh.__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", is_eager=True, callback=_print_version
        ),
    ] = False,
) -> None:
    """Statistical learning with R's formulas and R's numbers.

    Try:  betahat compare Boston "medv ~ ." --report boston.html
    """


@app.command()
def compare(
    data: DataArgument,
    formula: FormulaArgument,
    folds: Annotated[
        str, _option("N", "A count (10 by default), loo, or a column.", "--folds", "--cv")
    ] = "10",
    report: Report = None,
    save: Save = None,
    metric: Annotated[str | None, _option("SCORE", "Rank by this, such as mae or auc.")] = None,
    budget: Annotated[float | None, _option("SECONDS", "Skip the models that need longer.")] = None,
    repeats: Repeats = 1,
    groups: Groups = None,
    time: Time = None,
    seed: Seed = 0,
    read: Read = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Cross-validate every suitable model, and rank them."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([save], [data], report)
    source = inputs.open_data(data, read)
    options = inputs.fold_options(folds, repeats, groups, time, seed)
    with _workers(scheduler):
        result = bh.compare(formula, source.data, metric=metric, budget=budget, **options)
        outputs.show({"comparison": result}, json)
        if save is not None:
            result.best.save(save)
        if report is not None:
            from betahat.report import write_report

            write_report(result, report, _origin(data, source))


@app.command()
def fit(
    data: DataArgument,
    formula: FormulaArgument,
    model: Annotated[
        str | None, _option("NAME", "Such as forest. By default lm; for classes, glm or multinom.")
    ] = None,
    settings: Annotated[
        list[str] | None, _option("OPTION=VALUE", "An option of the model.", "--set")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Tune its other options first.")] = False,
    cv: Annotated[
        str | None, _option("N", "Cross-validate: a count, loo, or a column.", "--cv", "--folds")
    ] = None,
    report: Report = None,
    save: Save = None,
    repeats: Repeats = 1,
    groups: Groups = None,
    time: Time = None,
    seed: Seed = 0,
    read: Read = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Fit one model and print its summary."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([save], [data], report)
    source = inputs.open_data(data, read)
    validating = cv is not None or report is not None
    options = inputs.fold_options(cv or "10", repeats, groups, time, seed)
    if repeats != 1 and not validating:
        raise bh.OptionError("--repeats needs --cv.")
    with _workers(scheduler):
        table = inputs.with_roles(source.data, options, validating or tune or bool(groups or time))
        spec = inputs.choose_spec(model, formula, settings, table, seed)
        spec = inputs.tuned(spec, table, seed) if tune else spec
        results = {"fit": spec.fit(table)}
        if validating:
            results["cv"] = bh.cv(spec, table, **options)
    outputs.show(results, json)
    if save is not None:
        results["fit"].save(save)
    if report is not None:
        from betahat.report import write_fit_report

        write_fit_report(results["fit"], results["cv"], options, report, _origin(data, source))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by --save.")],
    data: DataArgument,
    out: Annotated[Path | None, _option("FILE", "Write a .csv, .tsv, .json or .parquet.")] = None,
    type: Annotated[str | None, _option("TYPE", "response, class, prob or link.")] = None,
    settings: Annotated[
        list[str] | None,
        _option("OPTION=VALUE", "An option of predict, as in interval=prediction.", "--set"),
    ] = None,
    keep: Annotated[list[str] | None, _option("A,B", "Copy these columns to the output.")] = None,
    read: Read = None,
    json: Json = False,
) -> None:
    """Write one prediction per row, as CSV."""
    from betahat.cli import inputs, outputs, predicting

    outputs.check_targets([out], [data, model])
    outputs.check_prediction_target(out, json)
    options = {"type": type, **inputs.settings("--set", settings)}
    with outputs.table_writer(out, json) as write:
        predicting.predict_file(model, data, read, inputs.column_names(keep), options, write)


@app.command()
def explore(
    data: DataArgument, report: Report = None, seed: Seed = 0, read: Read = None, json: Json = False
) -> None:
    """Skim a table; find correlations, components and clusters."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([], [data], report)
    source = inputs.open_data(data, read, row_names="row name")
    result = bh.explore(source.data, seed)
    outputs.show({"exploration": result}, json)
    if report is not None:
        from betahat.report import write_report

        write_report(result, report, _origin(data, source))


@app.command()
def pca(
    data: DataArgument,
    settings: Annotated[
        list[str] | None, _option("OPTION=VALUE", "As in components=5 or scale=false.", "--set")
    ] = None,
    save: Save = None,
    read: Read = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Find the principal components of the columns of numbers."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([save], [data])
    options = inputs.options_of(bh.pca, "--set", settings, lists=("columns", "supplementary"))
    with _workers(scheduler):
        result = bh.pca(inputs.open_data(data, read).data, **options)
    outputs.show({"pca": result}, json)
    if save is not None:
        result.save(save)


def _workers(scheduler: str | None) -> AbstractContextManager[object]:
    return nullcontext() if scheduler is None else bh.use(scheduler)


def _origin(name: str, source: "Input") -> "Origin":
    from betahat.report import Origin

    return Origin(Path(name).name, source.code, shlex.join(["betahat", *sys.argv[1:]]))
