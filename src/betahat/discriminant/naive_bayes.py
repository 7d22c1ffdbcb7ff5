"""Naive Bayes: within a class the predictors are independent, numbers normal and factors
multinomial (Hastie, Tibshirani and Friedman 2009, section 6.6.3)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit_function import fit_function
from betahat.core.training import Training
from betahat.data.factor import Factor
from betahat.discriminant.bayes_rule import BayesFit, BayesModel, classes_of
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.frame import Frame
from betahat.regression.cross_products import require_finite
from betahat.runtime.arrays import Codes, Floats, frozen
from betahat.runtime.errors import FormulaError
from betahat.runtime.kernel import kernel
from betahat.runtime.limits import require_room
from betahat.runtime.records import NonNegative, require
from betahat.runtime.threads import map_columns, parallel_map, row_ranges

# Stands in for a level's probability of zero, and times a column's own for a deviation of zero.
_FLOOR = 1e-3
_TASK_ROWS = 8192


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class NaiveBayesFit(BayesFit, tag="naive_bayes.fit"):
    """The arrays have a column for each class."""

    # A line for each numeric column. A column that is constant has the deviation zero.
    class_means: Floats
    deviations: Floats
    # A line for each level of each factor.
    probabilities: Floats

    def _log_densities(self, frame: Frame) -> Floats:
        scores, (numbers, factors) = np.zeros((len(self.priors), frame.height)), _columns(frame)
        logs = np.log(np.where(self.probabilities > 0, self.probabilities, _FLOOR))
        starts = np.cumsum([0, *(len(factor.levels) for factor in factors)]).tolist()
        normals = list(zip(numbers, self.class_means, self.deviations, strict=True))

        def fill(part: tuple[int, int]) -> None:
            for values, means, deviations in normals:
                _add_normal(values, means, deviations, *part, scores)
            for factor, start in zip(factors, starts[:-1], strict=True):
                _add_levels(frozen(factor.codes), logs[start:], *part, scores)

        parallel_map(fill, row_ranges(frame.height, _TASK_ROWS))
        return scores

    def _distributions(self) -> Iterator[tuple[str, dict[str, Floats], bool]]:
        """Each predictor's name, its parameters by class, and whether it is a factor."""
        normals = zip(self.class_means, self.deviations, strict=True)
        shares = iter(self.probabilities)
        for variable in _variables(self.blueprint):
            if variable.is_factor:
                yield variable.name, {name: next(shares) for name in variable.level_names}, True
                continue
            for suffix in variable.suffixes:
                mean, deviation = next(normals)
                yield variable.name + suffix, {"mean": mean, "sd": deviation}, False

    def tidy(self) -> pl.DataFrame:
        """For each class: a number's `mean` and `sd`, or the probability of a factor's level."""
        rows = [
            (level, term, f"P({name})" if is_factor else name, estimate)
            for term, parameters, is_factor in self._distributions()
            for name, values in parameters.items()
            for level, estimate in zip(self.levels, values.tolist(), strict=True)
        ]
        schema = dict.fromkeys(("level", "term", "parameter"), pl.String) | {"estimate": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    def summary(self) -> Summary:
        tables = []
        for term, parameters, _ in self._distributions():
            columns = dict(zip(self.levels, np.array([*parameters.values()]).T, strict=True))
            grid = frame_grid(pl.DataFrame({f"{term} ": list(parameters), **columns}))
            tables.append(Summary(grid, ""))
        return Summary(self.heading(), "Conditional distributions:", *tables)

    def check(self) -> None:
        super().check()
        variables, classes = _variables(self.blueprint), len(self.priors)
        numbers = sum(len(v.suffixes) for v in variables if not v.is_factor)
        levels = sum(len(v.level_names) for v in variables if v.is_factor)
        require(self.class_means.shape == self.deviations.shape == (numbers, classes), "moments")
        require(self.probabilities.shape == (levels, classes), "probabilities")


@dataclass(frozen=True, kw_only=True, repr=False)
class NaiveBayes(BayesModel[NaiveBayesFit], tag="naive_bayes"):
    """Naive Bayes, as R's `e1071::naiveBayes`. A missing predictor is left out of its own row only.

    Args:
        laplace: It is added to the count of every level in every class.

    Returns:
        A fit, whose `tidy()` has each predictor's distribution in each class.

    Examples:
        >>> bh.naive_bayes("Species ~ .", bh.dataset("iris")).tidy()
    """

    laplace: NonNegative = 0.0

    capabilities = Capabilities(tasks=("binary", "multiclass"), missing=True)

    def fit_frame(self, frame: Frame) -> NaiveBayesFit:
        for term, label in zip(frame.blueprint.terms, frame.blueprint.term_labels, strict=True):
            if len(term) > 1:
                raise FormulaError(f"Naive Bayes takes each predictor alone. Leave out {label}.")
        priors = self.priors_for(frame)
        classes = classes_of(frame)
        numbers, factors = _columns(frame)
        means, deviations = _normal_parameters(numbers, classes)
        shares = map_columns(partial(_level_shares, classes, self.laplace), factors, frame.height)
        return NaiveBayesFit(
            spec=self,
            training=Training.of(frame),
            priors=priors,
            class_means=means,
            deviations=deviations,
            probabilities=np.vstack([np.empty((0, len(priors))), *shares]),
        )


def _variables(blueprint: Blueprint) -> list[Variable]:
    return [blueprint.variables[term[0]] for term in blueprint.terms]


def _columns(frame: Frame) -> tuple[list[Floats], list[Factor]]:
    predictors = [frame.predictors[term[0]] for term in frame.blueprint.terms]
    arrays = (np.atleast_2d(each.T) for each in predictors if not isinstance(each, Factor))
    numbers = [frozen(np.ascontiguousarray(column)) for array in arrays for column in array]
    return numbers, [each for each in predictors if isinstance(each, Factor)]


def _level_shares(classes: Factor, laplace: float, factor: Factor) -> Floats:
    levels, count = len(factor.levels), len(classes.levels)
    require_room(levels, count)
    cells = (factor.codes + np.int64(1)) * count + classes.codes
    counts = np.bincount(cells, minlength=(levels + 1) * count).reshape(-1, count)[1:] + laplace
    # A class in which the factor was never observed takes the shares of all the rows.
    counts = np.where(counts.any(axis=0), counts, counts.sum(axis=1, keepdims=True))
    return counts / counts.sum(axis=0)


@np.errstate(all="ignore")
def _normal_parameters(numbers: list[Floats], classes: Factor) -> tuple[Floats, Floats]:
    """A class with too few values for a mean, or for a deviation, takes that of all the rows."""
    sums, codes = np.zeros((len(numbers), len(classes.levels), 4)), frozen(classes.codes)
    map_columns(lambda at: _class_sums(numbers[at], codes, sums[at]), range(len(sums)), len(codes))
    counts, origins, firsts, seconds = sums.transpose(2, 0, 1)
    require_finite(seconds)
    offsets = firsts / np.maximum(counts, 1)
    means, within = origins + offsets, np.maximum(seconds - firsts * offsets, 0)
    total = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # From one class's mean, so that a constant column's spread is exactly zero.
    base = np.take_along_axis(means, counts.argmax(axis=1)[:, None], axis=1)
    centre = base + (counts * (means - base)).sum(axis=1, keepdims=True) / total
    squares = (within + counts * (means - centre) ** 2).sum(axis=1, keepdims=True)
    overall = np.sqrt(squares / np.maximum(total - 1, 1))
    deviations = np.where(counts > 1, np.sqrt(within / (counts - 1)), overall)
    return np.where(counts > 0, means, centre), np.where(
        deviations > 0, deviations, _FLOOR * overall
    )


@kernel(allocates=False)
def _class_sums(values: Floats, codes: Codes, sums: Floats) -> None:
    """For each class: its count, its first value, and the sums of what the others add to that, and
    of their squares."""
    for row in range(len(values)):
        value, code = values[row], np.uint32(codes[row])
        if value == value:
            if sums[code, 0] == 0:
                sums[code, 1] = value
            gap = value - sums[code, 1]
            sums[code, 0] += 1
            sums[code, 2] += gap
            sums[code, 3] += gap * gap


@kernel(allocates=False)
def _add_normal(
    values: Floats, means: Floats, deviations: Floats, start: int, stop: int, scores: Floats
) -> None:
    own = values[start:stop]
    for code in range(len(means)):
        if deviations[code] > 0:
            line, mean = scores[code, start:stop], means[code]
            scale, level = 1 / deviations[code], np.log(deviations[code])
            for row in range(len(own)):
                z = (own[row] - mean) * scale
                line[row] -= level + z * z / 2 if z == z else 0.0


@kernel(allocates=False)
def _add_levels(codes: Codes, logs: Floats, start: int, stop: int, scores: Floats) -> None:
    for row in range(start, stop):
        if codes[row] >= 0:
            for code in range(len(scores)):
                scores[code, row] += logs[codes[row], code]


naive_bayes = fit_function(NaiveBayes, "naive_bayes")
