"""What `compare` and `betahat fit` do to a formula before any model sees it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.core.null import Null
from betahat.core.spec import without_in_dot
from betahat.data.factor import Factor, ambiguous_date, date_options
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame
from betahat.formula.learn import formula_terms, learn
from betahat.formula.levels import spelled_numbers
from betahat.formula.parser import parse_formula
from betahat.formula.stray_text import refuse_stray_text, stray_levels
from betahat.formula.syntax import Call, Name, names_in
from betahat.formula.training_rows import Tally
from betahat.runtime.errors import DataError, listing, warn
from betahat.workflow.comparing.screening import Suspect, screen

_SUSPECTS_SHOWN = 8
_FEW_CLASSES = 20
_ROWS_PER_SEASON = 5


@dataclass
class Findings:
    """What is wrong with each suspect column, and notes on what was done."""

    suspects: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def name_suspects(self, suspects: Mapping[str, Suspect], left_out: list[str]) -> None:
        self.suspects = {name: suspect.reason for name, suspect in suspects.items()}
        if left_out:
            reasons = [f"'{name}' {self.suspects[name]}" for name in left_out]
            self.notes.append(f"Left out of '.': {listing(reasons, _SUSPECTS_SHOWN)}.")
        if kept := [
            f"'{name}' {why}" for name, why in self.suspects.items() if name not in left_out
        ]:
            self.notes.append(f"Check these predictors: {listing(kept, _SUSPECTS_SHOWN)}.")
            warn(self.notes[-1])

    def name_determining(self, names: list[str]) -> None:
        """The columns that give a near-perfect score, unless each has been named already."""
        if set(names) - self.suspects.keys():
            reason = "gives a near-perfect score" + " together with others" * (len(names) > 1)
            self.suspects = dict.fromkeys(names, reason) | self.suspects
            self.notes.append(
                f"The best score is near perfect, and rests on {listing(map(repr, names))}. "
                "Check that this is known before the response is."
            )

    def classify(self, baseline: Frame) -> bool:
        """Whether the response is numbers with two values, which are then taken as classes."""
        response, y = baseline.blueprint.response, baseline.response
        assert response is not None
        if not isinstance(y, np.ndarray) or y.ndim > 1 or baseline.offset is not None:
            return False
        low, high = y.min(), y.max()
        if low == high or not ((y == low) | (y == high)).all():
            return False
        self.notes.append(
            f"'{response.name}' has only two values ({low:g} and {high:g}), so it is classified."
        )
        return True


def screened_formula(formula: str, data: Data, *, classify: bool = True) -> tuple[str, list[str]]:
    """The formula as `compare` would run it, and notes on what was changed.

    Identifiers, constants and copies of the response leave `.`, and with `classify` a response of
    two numbers becomes two classes.
    """
    findings = Findings()
    return screened(formula, as_table(data), findings, classify)[0], findings.notes


def screened(
    formula: str, table: Table, findings: Findings, classify: bool = True
) -> tuple[str, Frame]:
    """The formula to run, and the null model's frame."""
    baseline = Null(formula).prepare(table)
    if classify and findings.classify(baseline):
        formula = classified(formula)
        baseline = Null(formula).prepare(table)
    elif len(classes := baseline.blueprint.classes or ()) > max(
        0.9 * baseline.height, _FEW_CLASSES
    ):
        raise DataError(
            f"The response has {len(classes):,} classes in {baseline.height:,} rows "
            f"({listing(classes, 2)}), so no class can be learned. Is it an identifier?"
        )
    elif not classes and not np.ptp(baseline.means()[0]):
        raise DataError("The response is constant, so there is nothing to explain.")
    return _without_suspects(formula, baseline, findings), baseline


def classified(formula: str) -> str:
    parsed = parse_formula(formula)
    assert parsed.response is not None
    return str(replace(parsed, response=Call("factor", ((None, parsed.response),))))


def _without_suspects(formula: str, baseline: Frame, findings: Findings) -> str:
    """Columns that `.` brought in are taken out if there is no doubt. The rest are only named.

    Numbers with a few words among them, which a model would refuse, are taken as numbers.
    """
    table, parsed = baseline.table, parse_formula(formula)
    variables = formula_terms(formula, table).variables
    columns = {name: None for node in variables for name in names_in(node) if name in table}
    suspects, written = screen(columns, baseline), set(names_in(parsed.predictors))
    numbers = []
    for name in columns:
        if name in written or not isinstance(column := table.column(name), Factor):
            continue
        if not (words := stray_levels(Tally.of(column))):
            continue
        if date := ambiguous_date(column.names):
            how = f"has dates such as {date}, which need {date_options(date)}"
            suspects[name] = Suspect(how, True)
            continue
        if np.isnan(spelled_numbers(column)).sum() > len(words):
            # Some numbers, such as 1,200, would be lost with the words.
            refuse_stray_text(name, column, table)
        suspects.pop(name, None)
        numbers.append(name)
        findings.notes.append(
            f"'{name}' is taken as numbers, and as missing where it has "
            f"{listing(map(repr, sorted(words)), 3)}. For levels, add "
            f"- {Name(name)} + factor({Name(name)}) to the formula."
        )
    left_out = [name for name, found in suspects.items() if found.certain and name not in written]
    if left_out and len(left_out) == len(columns):
        reasons = listing(f"'{name}' {suspects[name].reason}" for name in left_out)
        raise DataError(f"No predictor is left: {reasons}. To use one, name it in the formula.")
    findings.name_suspects(suspects, left_out)
    formula = without_in_dot(formula, left_out + numbers)
    added = [f"as.numeric({Name(name)})" for name in numbers]
    dates = table.source.dates_among(
        [name for name in columns if name not in {*written, *left_out}]
    )
    if seasons := [term for name in dates for term in _seasons(name, table)]:
        findings.notes.append(f"Added for the dates in '.': {listing(seasons)}.")
    return " + ".join([formula, *added, *seasons])


def _seasons(name: str, table: Table) -> list[str]:
    """Terms for the month, the weekday and the hour, where they vary and have rows enough."""
    terms = []
    for term in (f"factor({part}({Name(name)}))" for part in ("month", "wday", "hour")):
        # A part with one value is refused, as is one that all but numbers the rows.
        with suppress(DataError):
            (column,) = learn(f"~ {term}", table).predictors
            if (
                isinstance(column, Factor)
                and 1 < len(column.levels) <= len(column) / _ROWS_PER_SEASON
            ):
                terms.append(term)
    return terms
