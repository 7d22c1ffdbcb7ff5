"""The result of an elementary test, printed as R prints an `htest`."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import polars as pl

from betahat.core.display import Summary, named_values
from betahat.core.numbers import format_number, format_numbers, format_p_values
from betahat.core.result import Result
from betahat.runtime.records import checked

Alternative: TypeAlias = Literal["two-sided", "two.sided", "less", "greater"]
_RELATIONS = {"less": "less than", "greater": "greater than"}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SignificanceTest(Result):
    """What a test does not have is None, and is left out of `tidy`."""

    method: str
    p_value: float
    nobs: int
    statistic: float | None = None
    df: float | None = None
    estimate: float | None = None
    std_error: float | None = None
    conf_low: float | None = None
    conf_high: float | None = None
    alternative: str | None = None

    # For the printout.
    data_name: str
    symbol: str = ""
    # What the null hypothesis is about, and its value there.
    null: tuple[str, float] | None = None
    level: float = 0.95
    sample_estimates: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    _documented = "method statistic df p_value estimate std_error conf_low conf_high alternative"

    def tidy(self) -> pl.DataFrame:
        """One row."""
        names = "estimate std_error statistic df p_value conf_low conf_high nobs method alternative"
        values = {name: getattr(self, name) for name in names.split()}
        return pl.DataFrame({name: value for name, value in values.items() if value is not None})

    def glance(self) -> pl.DataFrame:
        return self.tidy()

    def summary(self) -> Summary:
        numbers = {self.symbol: self.statistic, "df": self.df}
        line = statistics_line({n: v for n, v in numbers.items() if v is not None}, self.p_value)
        parts = [self.method, "", f"data:  {self.data_name}", line]
        if self.null is not None:
            relation = _RELATIONS.get(self.alternative or "", "not equal to")
            subject, value = self.null[0], format_number(self.null[1], 7)
            parts.append(f"alternative hypothesis: true {subject} is {relation} {value}")
        if self.conf_low is not None:
            limits = " ".join(format_numbers([self.conf_low, self.conf_high], 7))
            parts += [f"{100 * self.level:g} percent confidence interval:", f" {limits}"]
        grids = named_values(list(self.sample_estimates), self.sample_estimates.values(), 7)
        return Summary(*parts, "sample estimates:" if grids else None, *grids, *self.notes)


def statistics_line(numbers: dict[str, float], p_value: float) -> str:
    """As in 't = 1.86, df = 17, p-value = 0.079'."""
    text = format_p_values([p_value], 4)[0]
    parts = [f"{name} = {format_number(value, 5)}" for name, value in numbers.items()]
    return ", ".join([*parts, f"p-value {text if text.startswith('<') else f'= {text}'}"])


def checked_alternative(alternative: Alternative) -> str:
    """In SciPy's spelling."""
    return checked("alternative", alternative, Alternative).replace(".", "-")
