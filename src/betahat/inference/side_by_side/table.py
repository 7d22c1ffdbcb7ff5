"""Models side by side: a column for each, and a row for each term."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import polars as pl

from betahat.core.display import Summary
from betahat.core.fit import Fit
from betahat.core.result import Result
from betahat.inference.covariances import Vcov
from betahat.inference.delegation import final_model
from betahat.inference.side_by_side import formats
from betahat.inference.side_by_side.columns import ModelColumn, model_columns
from betahat.inference.side_by_side.formats import Cell, Row, Sheet
from betahat.runtime.errors import OptionError, listing, suggestion
from betahat.runtime.files import PathLike, atomic_write
from betahat.runtime.records import OpenShare, checked

Beneath: TypeAlias = Literal["std_error", "conf_int", "statistic", "p_value"]
Names: TypeAlias = str | Sequence[str]

_USUAL_STARS = (0.05, 0.01, 0.001)
_BENEATH = {"std_error": "Standard errors", "statistic": "Test statistics", "p_value": "P-values"}
# By their names in `glance`, in the order of their rows.
_FIT_LABELS = {
    "nobs": "Observations",
    "events": "Events",
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "within_r_squared": "Within R²",
    "pseudo_r_squared": "Pseudo R²",
    "concordance": "Concordance",
    "log_lik": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}
_LIKELIHOOD = ("log_lik", "aic", "bic")


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable(Result):
    sheet: Sheet
    # A row for each model and term that is shown, unrounded.
    numbers: pl.DataFrame
    # For each column, the kind of ratio that it holds, if any.
    ratios: tuple[str | None, ...]
    level: float

    _documented = "table to_markdown to_html to_latex"
    _plots = "`coefficients` of its models, side by side"

    @property
    def table(self) -> pl.DataFrame:
        """The cells as text: a column `term`, and one for each model."""
        names = [cell.text for cell in self.sheet.header[1:]]
        first = "." * ("term" in names) + "term"
        rows = [[cell.text + cell.stars for cell in row] for row in self.sheet.rows]
        return pl.DataFrame(rows, dict.fromkeys([first, *names], pl.String), orient="row")

    def tidy(self) -> pl.DataFrame:
        """The numbers: a row for each `model` and `term`."""
        return self.numbers

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, **super().tables()}

    def summary(self) -> Summary:
        return Summary(formats.as_text(self.sheet))

    def to_markdown(self) -> str:
        """The table as the text of a Markdown table."""
        return formats.as_markdown(self.sheet)

    def to_html(self) -> str:
        """The table as the text of an HTML element."""
        return formats.as_html(self.sheet)

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """A `table` environment, for a document that uses the package booktabs."""
        return formats.as_latex(self.sheet)

    def save(self, path: PathLike) -> None:
        """Write the table to a file.

        Args:
            path: Its ending gives the format: .txt, .md, .html, .tex or .docx.

        Examples:
            >>> bh.regression_table(bh.lm("medv ~ lstat", bh.dataset("Boston"))).save("table.docx")
        """
        write = writer_for(path)
        with atomic_write(path) as stream:
            write(self.sheet, stream)


def writer_for(path: PathLike) -> Any:
    if (ending := Path(path).suffix.lower()) not in formats.WRITERS:
        raise OptionError(f"Cannot write a table to '{path}'. Use: {listing(formats.WRITERS)}.")
    return formats.WRITERS[ending]


def regression_table(
    models: Mapping[str, Fit] | Sequence[Fit] | Fit,
    *,
    statistic: Beneath | None = "std_error",
    stars: bool | Sequence[float] = True,
    exponentiate: bool | Names = False,
    rename: Mapping[str, str] | None = None,
    omit: Names = (),
    keep: Names | None = None,
    fit_statistics: Names | None = None,
    vcov: Vcov | None = None,
    level: float = 0.95,
    digits: int = 3,
    title: str | None = None,
    notes: Names = (),
) -> RegressionTable:
    """Models side by side, to print, to plot, or to save as Markdown, HTML, LaTeX or Word.

    Args:
        models: A dict of fits by name, a list of them, or one.
        statistic: What goes beneath each estimate: "std_error", "conf_int" (Wald's), "statistic",
            "p_value" or None.
        stars: False, or the p-values for one star, two and so on.
        exponentiate: Give odds or other ratios, of all the models or of those named.
        rename: New names for coefficients and for the rows at the foot. A factor's new name
            labels its coefficients as "Name: level".
        omit: Coefficients or whole terms to leave out.
        keep: The only ones to show, in this order.
        fit_statistics: The columns of `glance()` to show.
        digits: The number of decimals.
        title: Text above the table.
        notes: Lines of text below it.

    Returns:
        The table. `table` has its cells as text, and `tidy()` its numbers.

    Examples:
        >>> full = bh.lm("medv ~ lstat + rm", bh.dataset("Boston"))
        >>> bh.regression_table({"Simple": full.update(". ~ lstat"), "Full": full}).to_markdown()
    """
    fits, level = _named(models), checked("level", level, OpenShare)
    statistic, limits = checked("statistic", statistic, Beneath | None), _star_limits(stars)
    if not 0 <= checked("digits", digits, int) <= 15:
        raise OptionError("digits must be from 0 to 15.")
    as_ratios = [*fits] * exponentiate if isinstance(exponentiate, bool) else exponentiate
    as_ratios = _among("exponentiate", as_ratios, fits)
    columns = [
        column
        for name, fit in fits.items()
        for column in model_columns(name, fit, vcov, level, name in as_ratios)
    ]
    members = _members(columns, fits.values())
    terms = _chosen_terms(columns, members, keep, omit)
    feet = [_model_rows(columns), _fit_rows(columns, fit_statistics, digits)]
    new_names = _new_names(rename, members, [label for foot in feet for label in foot])
    numbers = [_shown(column, terms, new_names) for column in columns]
    labels = dict.fromkeys(new_names.get(term, term) for term in terms)
    sections = [_coefficient_rows(numbers, labels, statistic, limits, digits)]
    sections += [[[Cell(new_names.get(k, k)), *row] for k, row in foot.items()] for foot in feet]
    explained = [*_explanations(columns, statistic, limits, level), *_listed("notes", notes)]
    header = [Cell(), *(Cell(column.name) for column in columns)]
    sheet = Sheet(checked("title", title, str | None), header, [*filter(None, sections)], explained)
    ratios = tuple(column.ratio for column in columns)
    return RegressionTable(sheet, pl.concat(numbers, how="diagonal"), ratios, level)


def _named(models: Any) -> dict[str, Fit]:
    if not isinstance(models, Mapping):
        fits = models if isinstance(models, list | tuple) else [models]
        models = {f"({number})": fit for number, fit in enumerate(fits, 1)}
    if not models:
        raise OptionError("A regression table needs at least one model.")
    return {str(name): fit for name, fit in models.items()}


def _listed(option: str, names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(checked(option, names, Sequence[str]))


def _among(option: str, names: Names, known: Iterable[str]) -> list[str]:
    """A name that matches nothing is a slip, which would otherwise go into print unseen."""
    for name in (chosen := _listed(option, names)):
        if name not in known:
            raise OptionError(
                f"{option} names '{name}', which no model has. {suggestion(name, known)}"
            )
    return chosen


def _star_limits(stars: bool | Sequence[float]) -> Sequence[float]:
    if isinstance(stars, bool):
        return _USUAL_STARS if stars else ()
    return sorted(set(checked("stars", stars, Sequence[OpenShare])), reverse=True)


def _all_terms(columns: Sequence[ModelColumn]) -> list[str]:
    return list(dict.fromkeys(term for c in columns for term in c.coefficients["term"]))


def _members(columns: Sequence[ModelColumn], fits: Iterable[Fit]) -> dict[str, set[str]]:
    """The coefficients that each name stands for: itself, or those of a whole term."""
    members = {term: {term} for term in ("(Intercept)", *_all_terms(columns))}
    for blueprint in (final_model(fit).blueprint for fit in fits):
        labels = ("(Intercept)", *blueprint.term_labels)
        for name, term in zip(blueprint.layout.names, blueprint.layout.assign, strict=True):
            members.setdefault(labels[term], set()).add(name)
    return members


def _new_names(rename: Any, members: dict[str, set[str]], feet: list[str]) -> dict[str, str]:
    given = checked("rename", rename, Mapping[str, str] | None) or {}
    # An interaction's coefficients do not begin with its name.
    known = [term for term, own in members.items() if all(name.startswith(term) for name in own)]
    _among("rename", list(given), known + feet)
    levels = {
        name: f"{new}: {name.removeprefix(old)}"
        for old, new in given.items()
        for name in members.get(old, ())
    }
    return levels | given


def _chosen_terms(
    columns: Sequence[ModelColumn], members: dict[str, set[str]], keep: Names | None, omit: Names
) -> list[str]:
    """The coefficients to show, in order."""
    every = _all_terms(columns)
    dropped = set[str]().union(*(members[name] for name in _among("omit", omit, members)))
    if keep is not None:
        kept = (t for name in _among("keep", keep, members) for t in every if t in members[name])
        every = list(dict.fromkeys(kept))
    return [term for term in every if term not in dropped]


def _shown(column: ModelColumn, terms: list[str], new_names: Mapping[str, str]) -> pl.DataFrame:
    """Terms of different models may take one name, and then share a row."""
    places = {term: at for at, term in enumerate(column.coefficients["term"])}
    rows = column.coefficients[[places[term] for term in terms if term in places]]
    labels = pl.Series("term", [new_names.get(term, term) for term in rows["term"]], pl.String)
    if (repeated := labels.filter(labels.is_duplicated())).len():
        raise OptionError(f"rename gives two terms of '{column.name}' the name '{repeated[0]}'.")
    return rows.with_columns(labels).select(pl.lit(column.name).alias("model"), pl.all())


def _coefficient_rows(
    numbers: Sequence[pl.DataFrame],
    labels: Iterable[str],
    statistic: Beneath | None,
    limits: Sequence[float],
    digits: int,
) -> list[Row]:
    by_term = [{row["term"]: row for row in own.iter_rows(named=True)} for own in numbers]
    rows: list[Row] = []
    for label in labels:
        found = [own.get(label, {}) for own in by_term]
        rows.append([Cell(label), *(_estimate(own, limits, digits) for own in found)])
        if statistic is not None and any("std_error" in own for own in found):
            rows.append([Cell(), *(_beneath(own, statistic, digits) for own in found)])
    return rows


def _estimate(numbers: dict[str, Any], limits: Sequence[float], digits: int) -> Cell:
    if not _is_known(numbers.get("estimate")):
        return Cell("aliased" if numbers else "")
    p_value = numbers.get("p_value")
    count = sum(p_value < limit for limit in limits) if p_value is not None else 0
    return Cell(_rounded(numbers["estimate"], digits), "*" * count, is_number=True)


def _beneath(numbers: dict[str, Any], statistic: Beneath, digits: int) -> Cell:
    names = ("conf_low", "conf_high") if statistic == "conf_int" else (statistic,)
    if not all(_is_known(numbers.get(name)) for name in names):
        return Cell()
    text = ", ".join(_rounded(numbers[name], digits) for name in names)
    if statistic == "p_value" and numbers["p_value"] < 10**-digits:
        text = f"<{10**-digits:.{digits}f}"
    return Cell(f"[{text}]" if statistic == "conf_int" else f"({text})", is_number=True)


def _is_known(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _rounded(value: float, digits: int) -> str:
    """A value that the decimals would show as zero gets two significant digits."""
    if 0 < abs(value) < 10**-digits or abs(value) >= 1e12:
        return f"{value:#.2g}"
    return f"{value + 0.0:.{digits}f}"


def _model_rows(columns: Sequence[ModelColumn]) -> dict[str, list[Cell]]:
    """The response, the formula's other parts and the kind of errors, where they are news."""
    has_responses = len({column.response for column in columns}) > 1
    has_errors = any(set(column.errors.values()) - {"classical"} for column in columns)
    facts = [
        [{"Response": column.response} if has_responses else {} for column in columns],
        [column.parts for column in columns],
        [column.errors if has_errors else {} for column in columns],
    ]
    return {
        label: [Cell(own.get(label, "")) for own in kind]
        for kind in facts
        for each in kind
        for label in each
    }


def _fit_rows(
    columns: Sequence[ModelColumn], chosen: Names | None, digits: int
) -> dict[str, list[Cell]]:
    present = dict.fromkeys(n for c in columns for n, v in c.glance.items() if _is_known(v))
    if chosen is None:
        # As is usual, least squares alone goes without its likelihood.
        is_needed = any("r_squared" not in column.glance for column in columns)
        chosen = [n for n in _FIT_LABELS if n in present and (is_needed or n not in _LIKELIHOOD)]

    def cell(name: str, value: Any) -> Cell:
        if isinstance(value, float) and _is_known(value):
            return Cell(f"{value:.{1 if name in _LIKELIHOOD else digits}f}", is_number=True)
        return Cell(f"{value:,}" if type(value) is int else str(value) if _is_known(value) else "")

    return {
        _FIT_LABELS.get(name, name): [cell(name, column.glance.get(name)) for column in columns]
        for name in _among("fit_statistics", chosen, present)
    }


def _explanations(
    columns: Sequence[ModelColumn], statistic: Beneath | None, limits: Sequence[float], level: float
) -> list[str]:
    notes = []
    for ratio in dict.fromkeys(column.ratio for column in columns if column.ratio):
        names = [column.name for column in columns if column.ratio == ratio]
        where = "" if len(names) == len(columns) else f" in {', '.join(names)}"
        how = ", with errors by the delta method" if statistic == "std_error" else ""
        notes.append(f"{ratio}s{where}{how}.")
    if any(column.errors for column in columns):
        if statistic == "conf_int":
            notes.append(f"{100 * level:g}% confidence intervals in brackets.")
        elif statistic is not None:
            notes.append(f"{_BENEATH[statistic]} in parentheses.")
        if limits:
            codes = (f"{'*' * count} p < {limit:g}" for count, limit in enumerate(limits, 1))
            notes.append(", ".join(codes) + ".")
    return [*notes, *dict.fromkeys(caution for column in columns for caution in column.cautions)]
