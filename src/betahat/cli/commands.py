"""The commands and their arguments."""

from pathlib import Path
from typing import Annotated

import typer

import betahat as bh

app = typer.Typer(
    help="Statistical learning with R's formulas and R's numbers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A file, or the name of a built-in data set.")
]
FormulaArgument = Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "y ~ .".')]
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the fitted model here.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result's tables as JSON.")]
Seed = Annotated[int, typer.Option(help="The seed of the folds.")]


@app.command()
def compare(
    data: DataArgument,
    formula: FormulaArgument,
    folds: Annotated[str, typer.Option(metavar="N", help="A count, loo, or a column.")] = "10",
    save: Save = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Cross-validate every model that suits the response, and rank them."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([save], [data])
    comparison = bh.compare(formula, inputs.read_data(data), inputs.option_value(folds), seed)
    outputs.show({"comparison": comparison}, json)
    if save is not None:
        comparison.best.save(save)


@app.command()
def fit(
    data: DataArgument,
    formula: FormulaArgument,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default lm, or glm for two classes.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="A model's option.")
    ] = None,
    cv: Annotated[
        str | None, typer.Option(metavar="N", help="Cross-validate: a count, loo, or a column.")
    ] = None,
    save: Save = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Fit one model and print its summary."""
    from betahat.cli import inputs, outputs
    from betahat.workflow.study import table_with_roles

    outputs.check_targets([save], [data])
    folds = 10 if cv is None else inputs.option_value(cv)
    table = table_with_roles(inputs.read_data(data), folds)
    spec = inputs.choose_spec(model, formula, settings or [], table)
    fitted = spec.fit(table)
    validation = {} if cv is None else {"cv": bh.cv(spec, table, folds, seed=seed)}
    outputs.show({"fit": fitted, **validation}, json)
    if save is not None:
        fitted.save(save)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by --save.")],
    data: DataArgument,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the CSV here.")] = None,
    type: Annotated[str | None, typer.Option(help="response, class, prob or link.")] = None,
    json: Json = False,
) -> None:
    """Write one prediction per row, as CSV."""
    from betahat.cli import inputs, outputs

    outputs.check_targets([out], [data, model])
    outputs.write_predictions(bh.load(model).predict(inputs.read_data(data), type), out, json)
