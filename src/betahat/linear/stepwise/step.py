"""Stepwise selection of whole terms by AIC (Akaike 1974) or BIC (Schwarz 1978)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Delegate, Fit
from betahat.core.fit_function import fit_function
from betahat.core.prediction import PredictionType, typed_predict
from betahat.core.spec import Model
from betahat.data.table import Data, Table
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.terms import expand_formula, update_formula
from betahat.linear.fit import LinearFit
from betahat.linear.glm import GLM
from betahat.linear.lm import LM
from betahat.linear.stepwise.neighbours import (
    GLMScorer,
    InformationCriterion,
    LMScorer,
    RefittingScorer,
    Scorer,
    SubsetFit,
)
from betahat.linear.stepwise.scope import Scope, Subset
from betahat.regression.families import family_named
from betahat.regression.links import LinkName
from betahat.runtime import limits
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted, suggestion
from betahat.runtime.progress import progress
from betahat.runtime.records import checked, require

# A move must gain this much, and moves this close are tied.
_LEAST_GAIN = 1e-7

OPTIMISM = (
    "The terms were chosen on these same rows, so p-values after selection are optimistic, as are "
    "standard errors and measures of fit. For an honest error, use cv on this spec."
)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class StepFit(Fit, tag="step.fit"):
    """It predicts and tabulates as `best`, the lm or glm fit of the terms that were kept."""

    best: LinearFit
    # The formula that was searched, with no `.`.
    scope: str
    selected_terms: tuple[str, ...]
    # For the starting model and after each move, such as "- age".
    moves: tuple[str, ...]
    ranks: Ints
    deviances: Floats
    criteria: Floats

    _documented = "best selected_terms steps coef"
    _plots = "`steps`, and those of its model"

    @property
    def steps(self) -> pl.DataFrame:
        """A row for the starting model, then one for each move. `df` is the change in columns."""
        return pl.DataFrame(
            [
                pl.Series("step", self.moves, pl.String),
                pl.Series("term", [move[2:] or None for move in self.moves], pl.String),
                pl.Series("df", [None, *np.diff(self.ranks).tolist()], pl.Int64),
                pl.Series("df_residual", (self.nobs - self.ranks).tolist(), pl.Int64),
                pl.Series("deviance", self.deviances.tolist(), pl.Float64),
                pl.Series(
                    getattr(self.spec, "criterion", "aic"), self.criteria.tolist(), pl.Float64
                ),
            ]
        )

    @property
    def coef(self) -> dict[str, float]:
        return self.best.coef

    @typed_predict
    def predict(
        self, /, data: Data = None, type: PredictionType | None = None, **options: Any
    ) -> Any:
        """The predictions of `best`.

        Args:
            **options: Those of its `predict`, such as `interval`.
        """
        return self.best.predict(data, type, **options)

    def predict_array(self, table: Table, kind: PredictionType, **options: Any) -> Array:
        return self.best.predict_array(table, kind, **options)

    def tidy(self, *arguments: Any, **options: Any) -> pl.DataFrame:
        """The coefficients of `best`. Their p-values ignore the search, and so are too small.

        Args:
            *arguments: As for its `tidy`.
            **options: Those of its `tidy`, such as `conf_int`.

        Examples:
            >>> bh.step("medv ~ .", bh.dataset("Boston")).tidy(conf_int=True)
        """
        return self.best.tidy(*arguments, **options)

    def delegate(self) -> Delegate:
        return Delegate(self.best)

    def glance(self) -> pl.DataFrame:
        return self.best.glance()

    def augment(self, data: Data = None, **options: Any) -> Any:
        return self.best.augment(data, **options)

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"steps": self.steps}

    def update(self, formula: str = ". ~ .", data: Data = None, **options: Any) -> Self:
        """Search again. Here `.` stands for the terms that were searched, not those kept."""
        changed = update_formula(self.scope, checked("formula", formula, str))
        return self.refit(self.spec.with_options(formula=changed, **options), data)

    def brief(self) -> Summary:
        return self._around(self.best.brief())

    def summary(self) -> Summary:
        return self._around(self.best.summary())

    def _around(self, best: Summary) -> Summary:
        steps = frame_grid(self.steps.drop("term"), 6)
        return Summary("Stepwise search:", repr(self.spec), "", steps, "", best, "", OPTIMISM)

    def check(self) -> None:
        shapes = (self.ranks.shape, self.deviances.shape, self.criteria.shape)
        require(self.moves and shapes == ((len(self.moves),),) * 3, "steps")
        require(self.classes == self.best.classes, "classes")


class _Move(NamedTuple):
    move: str
    subset: Subset
    fitted: SubsetFit
    criterion: float

    @property
    def rank(self) -> int:
        return len(self.fitted.kept)


@dataclass(frozen=True, kw_only=True, repr=False)
class Step(Model[StepFit], tag="step"):
    """Add or drop one term at a time while that lowers AIC or BIC, as R's `step`.

    Args:
        formula: The largest model.
        direction: "both", "backward" or "forward".
        criterion: "aic" or "bic".
        family: "gaussian", "binomial", "poisson", "gamma" or "inverse_gaussian".
        link: As in `glm`.
        keep: Terms that always stay.
        start: The terms to start from; by default the whole formula, or `keep` for a forward
            search.

    Returns:
        A fit that predicts as `best`, the lm or glm of the terms that remain. `steps` has the
        moves.

    Examples:
        >>> fit = bh.step("medv ~ .", bh.dataset("Boston"), criterion="bic")
        >>> fit.steps, fit.best.summary()
    """

    direction: Literal["both", "backward", "forward"] = "both"
    criterion: Literal["aic", "bic"] = "aic"
    family: Literal["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian"] = "gaussian"
    link: LinkName | None = None
    keep: str | Sequence[str] = ()
    start: str | Sequence[str] | None = None
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        family_named(self.family, self.link)

    @cached_property
    def _largest(self) -> LM | GLM:
        return self._model(self.formula)

    def _model(self, formula: str, contrasts: Mapping[str, Contrast] | None = None) -> LM | GLM:
        shared: dict[str, Any] = {"weights": self.weights, "contrasts": contrasts or None}
        if self.family == "gaussian" and self.link in (None, "identity"):
            return LM(formula, **shared)
        return GLM(formula, family=self.family, link=self.link, **shared)

    @property
    def capabilities(self) -> Capabilities:
        can = self._largest.capabilities
        return Capabilities(tasks=can.tasks, offset=True, link=True)

    def read_response(self, frame: Frame) -> Frame:
        return self._largest.read_response(frame)

    def fit_frame(self, frame: Frame) -> StepFit:
        scope = Scope(frame)
        if scope.layout.width > limits.GRAM_COLUMNS:
            raise DataError(
                f"The formula has {scope.layout.width:,} columns, past the limit of "
                f"{limits.GRAM_COLUMNS:,} for step. Use forward or glmnet."
            )
        path = self._search(scope)
        chosen = scope.frame_of(path[-1].subset)
        names = {variable.name for variable in chosen.blueprint.variables}
        contrasts = {name: kind for name, kind in (self.contrasts or {}).items() if name in names}
        best = self._model(chosen.blueprint.formula, contrasts).fit_frame(chosen)
        return StepFit(
            spec=self,
            training=best.training,
            best=best,
            scope=frame.blueprint.formula,
            selected_terms=tuple(frame.blueprint.term_labels[t] for t in sorted(path[-1].subset)),
            moves=tuple(candidate.move for candidate in path),
            ranks=np.array([candidate.rank for candidate in path]),
            deviances=np.array([candidate.fitted.deviance for candidate in path]),
            criteria=np.array([candidate.criterion for candidate in path]),
        )

    def _search(self, scope: Scope) -> list[_Move]:
        scorer, criterion = self._scorer(scope)
        fixed = _named(scope, "keep", self.keep)
        subset = scope.with_margins(fixed | _named(scope, "start", self.start or ()))
        if self.start is None and self.direction != "forward":
            subset = scope.everything
        fitted = scorer.first(subset)
        path = [_Move("", subset, fitted, criterion(fitted.deviance, len(fitted.kept)))]
        if path[0].criterion == np.inf:
            raise DataError(
                f"The starting model fits its {counted(criterion.nobs, 'row')} exactly, so it has "
                f"no {self.criterion.upper()}. Use direction='forward', or fewer terms."
            )
        with progress("Searching", len(scope.everything)) as advance:
            while moves := self._moves(scope, path[-1].subset, fixed):
                fits = scorer.around(path[-1].subset, path[-1].fitted, list(moves.values()))
                neighbours = [
                    _Move(move, subset, fitted, criterion(fitted.deviance, len(fitted.kept)))
                    for (move, subset), fitted in zip(moves.items(), fits, strict=True)
                ]
                following = _next(path[-1], neighbours)
                if following is None:
                    break
                path.append(following)
                advance(1)
        return path

    def _scorer(self, scope: Scope) -> tuple[Scorer, InformationCriterion]:
        model, frame = self._largest, scope.frame
        family, nobs = model.response_family if isinstance(model, GLM) else None, frame.nobs
        criterion = InformationCriterion(
            frame, family, nobs, 2.0 if self.criterion == "aic" else np.log(nobs)
        )

        def scorer(of: Scope) -> Scorer:
            return LMScorer(of) if family is None else GLMScorer(of, family)

        return scorer(scope) if scope.has_fixed_columns else RefittingScorer(
            scope, scorer
        ), criterion

    def _moves(self, scope: Scope, subset: Subset, fixed: set[int]) -> dict[str, Subset]:
        labels, moves = scope.blueprint.term_labels, {}
        for term in scope.droppable(subset) if self.direction != "forward" else ():
            if term not in fixed:
                at = subset.index(term)
                moves[f"- {labels[term]}"] = subset[:at] + subset[at + 1 :]
        for term in scope.addable(subset) if self.direction != "backward" else ():
            moves[f"+ {labels[term]}"] = (*subset, term)
        return moves

    def estimated_seconds(self, frame: Frame) -> float:
        width, terms = frame.blueprint.layout.width, len(frame.blueprint.terms)
        each = 2e4 + 2 * width**2 + (self.family != "gaussian") * frame.height * (20 + width / 5)
        return 1e-9 * (1e6 + frame.height * width**2 / 5 + terms**2 / 2 * each)


def _next(current: _Move, neighbours: list[_Move]) -> _Move | None:
    """As in R, a term that adds no column never enters, and leaves before any other."""
    for candidate in reversed(neighbours):
        adds_no_column = candidate.rank == current.rank and len(candidate.subset) < len(
            current.subset
        )
        if adds_no_column and candidate.criterion < current.criterion + 1e3 * _LEAST_GAIN:
            return candidate
    neighbours = [candidate for candidate in neighbours if candidate.rank != current.rank]
    least = min((candidate.criterion for candidate in neighbours), default=np.inf)
    if not least < current.criterion - 2 * _LEAST_GAIN:
        return None
    return next(candidate for candidate in neighbours if candidate.criterion <= least + _LEAST_GAIN)


def _named(scope: Scope, option: str, names: str | Sequence[str]) -> set[int]:
    """The positions of the terms that pieces of a formula, such as "a * b", stand for."""
    if not names:
        return set()
    blueprint, found = scope.blueprint, set()
    labels = [variable.label for variable in blueprint.variables]
    known = {frozenset(labels[i] for i in term): at for at, term in enumerate(blueprint.terms)}
    text = names if isinstance(names, str) else " + ".join(names)
    given = expand_formula(text if "~" in text else f"~ {text}", ())
    for term in given.terms:
        parts = [str(given.variables[index]) for index in term]
        if frozenset(parts) not in known:
            label = ":".join(parts)
            hint = suggestion(label, blueprint.term_labels)
            raise OptionError(f"{option} names '{label}', which the formula lacks. {hint}")
        found.add(known[frozenset(parts)])
    return found


step = fit_function(Step, "step")
