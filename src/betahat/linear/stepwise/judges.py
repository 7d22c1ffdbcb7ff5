"""Scoring the models one move away from the current one, without fitting each from scratch."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.algebra.columns import Columns
from betahat.linear.algebra.least_squares import (
    aliasing_bounds,
    centred_lengths,
    plain_problem,
    qr_factor,
    unshifted_factor,
)
from betahat.linear.algebra.moments import require_finite
from betahat.linear.algebra.rows import Batch, Rows, row_weights
from betahat.linear.algebra.triangular import skip_aliased, triangle
from betahat.linear.generalized.families import Family
from betahat.linear.generalized.irls import Scoring, working
from betahat.linear.generalized.links import Means
from betahat.linear.stepwise.scope import Scope, Subset
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

# As lm's default.
_ALIASING_TOLERANCE = 1e-7
# Below this share of the response's own sum of squares, a residual one is only rounding.
_ROUNDING = 1e-26
_MOST_SHARED_ITERATIONS = 12
_SETTLED = 1e-11
# Only a model that would lose with this many times the gain it promises is worth a bound.
_DOUBT = 1.5
# A model is out of the running once it is sure to lose by this much.
_MARGIN = 1e-6
# Past this, a link may have clipped the predictor.
_UNCLIPPED = 1e100
_FACTOR_VALUES = 1 << 24
_BLOCK_VALUES = 1 << 15


class Verdict(NamedTuple):
    # For a model that cannot be the best of those judged, it may be only approximate.
    deviance: float
    # The columns that are not aliased.
    kept: Ints
    coefficients: Floats | None = None


class Criterion:
    """AIC or BIC from a deviance and a rank, as R's `extractAIC` gives it."""

    def __init__(self, frame: Frame, family: Family | None, nobs: int, charge: float) -> None:
        self.family, self.nobs, self.charge = family, nobs, charge
        if family is not None:
            batch = Batch.of(frame)
            self._weight = float(row_weights(batch).sum())
            self._saturated = cache(partial(family.saturated_log_lik, batch))

    def __call__(self, deviance: float, rank: int) -> float:
        """Infinite if there is a dispersion to estimate, and nothing left to estimate it from."""
        if rank > self.nobs - (self.family is None or self.family.estimates_dispersion):
            return np.inf
        if self.family is None:
            return float(self.nobs * np.log(deviance / self.nobs) + self.charge * rank)
        deviance = max(deviance, 1e-300)
        dispersion = self.family.likelihood_dispersion(deviance, self.nobs, self._weight)
        misfit = deviance / dispersion - 2 * self._saturated(dispersion)
        return misfit + 2 * self.family.extra_parameters + self.charge * rank


class LeastSquaresJudge:
    """The rows are reduced once to a triangle, of which every model takes some columns."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.rows = scope, Rows.of(scope.frame)
        self._factor = qr_factor(self.rows, plain_problem)
        with np.errstate(over="ignore"):
            squares = np.square(unshifted_factor(self._factor, np.append(self.rows.shift, 0))).sum(
                0
            )
        require_finite(squares)
        self._bounds = aliasing_bounds(
            scope.layout,
            np.sqrt(squares[:-1]),
            centred_lengths(self._factor)[:-1],
            _ALIASING_TOLERANCE,
        )
        self._least = max(_ROUNDING * squares[-1], 1e-300)

    def first(self, subset: Subset) -> Verdict:
        return self.around(subset, None, [subset])[0]

    def around(
        self, current: Subset, verdict: Verdict | None, subsets: Sequence[Subset]
    ) -> list[Verdict]:
        """With the current model's columns first, a neighbour needs only a few reflections."""
        # A row for each model, the current one last.
        wanted = self.scope.column_marks([*subsets, current])
        inside, outside = wanted[-1], wanted.any(axis=0) ^ wanted[-1]
        order = np.concatenate([inside.nonzero()[0], outside.nonzero()[0], [len(inside)]])
        factor = np.asfortranarray(triangle(self._factor[:, order]))
        bounds, verdicts = np.zeros((len(subsets), len(order))), []
        bounds[:, :-1] = np.where(wanted[:-1], self._bounds, np.inf)[:, order[:-1]]
        for own in bounds:
            check_cancelled()
            r, kept = skip_aliased(factor, own)
            has_residual = len(kept) > 0 and kept[-1] == len(order) - 1
            rss = float(r[-1, -1]) ** 2 if has_residual else 0.0
            verdicts.append(Verdict(max(rss, self._least), order[kept[: len(kept) - has_residual]]))
        return verdicts


class LikelihoodJudge:
    """All the neighbours are fitted together, with the current model's information matrix.

    Under a canonical link, a lower bound on the deviance soon puts most out of the running. One
    that neither settles nor is ruled out is fitted on its own.
    """

    def __init__(self, scope: Scope, family: Family, criterion: Criterion) -> None:
        self.ranks, self.family, self.criterion = LeastSquaresJudge(scope), family, criterion
        self.rows = self.ranks.rows
        # Models that were fitted on their own. None within one can have a lower deviance.
        self._known: list[tuple[set[int], float]] = []

    def first(self, subset: Subset) -> Verdict:
        return self._fitted(self.ranks.first(subset).kept)

    def around(
        self, current: Subset, verdict: Verdict | None, subsets: Sequence[Subset]
    ) -> list[Verdict]:
        assert verdict is not None
        kept = [np.sort(found.kept) for found in self.ranks.around(current, None, subsets)]
        if verdict.coefficients is None:
            verdict = self._fitted(verdict.kept)
        start = verdict.coefficients
        assert start is not None
        columns = Columns(self.rows.layout, np.unique(np.concatenate([verdict.kept, *kept])))
        (gram,) = self.rows.total(partial(_information, self.family, columns, start))
        to_beat = self.criterion(verdict.deviance, len(verdict.kept))
        verdicts: list[Verdict] = []
        for first, last in row_ranges(len(kept), _FACTOR_VALUES // (len(verdict.kept) + 1) ** 2):
            race = _Race(self, columns, gram, start, kept[first:last], to_beat)
            verdicts += race.run()
            to_beat = race.to_beat
        for at, found in enumerate(verdicts):
            if found.deviance == np.inf:
                terms = set(subsets[at])
                bound = max((d for larger, d in self._known if terms <= larger), default=0.0)
                verdicts[at] = Verdict(bound, found.kept)
                if not bound or self.criterion(bound, len(found.kept)) <= to_beat + _MARGIN:
                    verdicts[at] = self._fitted(found.kept)
                    self._known.append((terms, verdicts[at].deviance))
                    to_beat = min(to_beat, self.criterion(verdicts[at].deviance, len(found.kept)))
        return verdicts

    def _fitted(self, kept: Ints) -> Verdict:
        scored = Scoring(self.rows, self.family, kept=np.sort(kept)).fit()
        return Verdict(scored.deviance, kept, scored.coefficients)


class _Race:
    """Fisher scoring for many models at once, all with parts of one information matrix."""

    def __init__(
        self,
        judge: LikelihoodJudge,
        columns: Columns,
        gram: Floats,
        start: Floats,
        kept: list[Ints],
        to_beat: float,
    ) -> None:
        self.judge, self.columns, self.kept, self.to_beat = judge, columns, kept, to_beat
        self.start = start
        self.places = [columns.chosen.searchsorted(each) for each in kept]
        self.factors = [lapack.dpotrf(gram[at[:, None], at].T, lower=True) for at in self.places]
        self.coefficients = np.zeros((len(kept), columns.count))
        self.running = [model for model, (_, failed) in enumerate(self.factors) if not failed]
        target = gram[:-1, :-1] @ start[columns.chosen] + gram[-1, :-1]
        for model in self.running:
            self._step(model, target)

    def _step(self, model: int, score: Floats) -> float:
        """Returns the fall in deviance that the step promises."""
        own = score[self.places[model]]
        step = lapack.dpotrs(self.factors[model][0], own, lower=True)[0] if len(own) else own
        self.coefficients[model, self.places[model]] += step
        return float(step @ own)

    def run(self) -> list[Verdict]:
        """The deviance is infinite for a model that did not settle."""
        judge, verdicts = self.judge, [Verdict(np.inf, kept) for kept in self.kept]
        promised = np.full(len(self.kept), np.inf)
        for _ in range(_MOST_SHARED_ITERATIONS):
            if not self.running:
                break
            before, doubtful = self.coefficients.copy(), {}
            measure = partial(_scores, judge.family, self.columns, before[self.running])
            deviances, scores = judge.rows.total(measure)
            reached = [
                (model, deviance, score)
                for model, deviance, score in zip(self.running, deviances, scores, strict=True)
                if np.isfinite(deviance)
            ]
            values = (judge.criterion(d, len(self.kept[model])) for model, d, _ in reached)
            self.to_beat, self.running = min(self.to_beat, *values, np.inf), []
            for model, deviance, score in reached:
                gain, kept = self._step(model, score), self.kept[model]
                if gain < _SETTLED * (deviance + 0.1):
                    coefficients = np.zeros(self.columns.layout.width)
                    coefficients[self.columns.chosen] = self.coefficients[model]
                    verdicts[model] = Verdict(deviance - gain, kept, coefficients)
                    continue
                if self._loses(model, deviance - _DOUBT * gain):
                    doubtful[model] = deviance
                if gain < promised[model] / 2:
                    promised[model] = gain
                    self.running.append(model)
            for model in self._sure_to_lose(doubtful, before):
                verdicts[model] = Verdict(doubtful[model], self.kept[model])
            self.running = [model for model in self.running if verdicts[model].deviance == np.inf]
        return verdicts

    def _loses(self, model: int, deviance: float) -> bool:
        rank = len(self.kept[model])
        return deviance > 0 and self.judge.criterion(deviance, rank) > self.to_beat + _MARGIN

    def _sure_to_lose(self, deviances: dict[int, float], before: Floats) -> list[int]:
        """Of these models, with their deviances before the last step."""
        family, models = self.judge.family, list(deviances)
        if not models or family.link.name != family.links[0]:
            return []
        steps = self.coefficients[models] - before[models]
        measure = partial(_most_gains, family, self.columns, self.start, before[models], steps)
        (gains,) = self.judge.rows.total(measure)
        return [m for m, g in zip(models, gains, strict=True) if self._loses(m, deviances[m] - g)]


def _information(family: Family, columns: Columns, at: Floats, batch: Batch) -> tuple[Floats]:
    with np.errstate(all="ignore"):
        means = family.link.inverse(batch.predictor(at))
        return (columns.gram(batch.design, *working(family, batch, means)),)


def _blocks(
    family: Family, columns: Columns, coefficients: Floats, batch: Batch
) -> Iterator[tuple[Batch, Means]]:
    """Parts of the batch, with a row of means for each model."""
    for part in row_ranges(len(batch.y), max(256, _BLOCK_VALUES // len(coefficients))):
        block = batch.rows(*part)
        predictors = columns.times(block.design, coefficients)
        yield block, family.link.inverse(predictors + (0 if block.offset is None else block.offset))


@np.errstate(all="ignore")
def _most_gains(
    family: Family, columns: Columns, start: Floats, at: Floats, steps: Floats, batch: Batch
) -> tuple[Floats]:
    """The most that each model's deviance can still fall, under a canonical link.

    Moved linearly by the step, the means satisfy the likelihood equations exactly. If they are in
    range, then by convex duality no gain exceeds their deviance from the present means.
    """
    gains = np.zeros(len(at))
    for block, means in _blocks(family, columns, at, batch):
        slopes = family.link.inverse(block.predictor(start)).slope
        moved = means.mean + slopes * columns.times(block.design, steps)
        y, flat = moved.ravel(), Means(*map(np.ravel, means))
        steepness = np.abs(flat.slope)
        allowed = family.allows(y) & (steepness > 1 / _UNCLIPPED) & (steepness < _UNCLIPPED)
        each = np.where(allowed, family.unit_deviance(y, flat), np.inf).reshape(moved.shape)
        if block.weights is not None:
            each = np.where(block.weights > 0, block.weighted(each), 0)
        gains += each.sum(axis=1)
    # After a wild step, deviance and gain are both vast, and their difference is only rounding.
    return (1.001 * gains,)


@np.errstate(all="ignore")
def _scores(
    family: Family, columns: Columns, coefficients: Floats, batch: Batch
) -> tuple[Floats, Floats]:
    deviances, scores = np.zeros(len(coefficients)), np.zeros(coefficients.shape)
    for block, means in _blocks(family, columns, coefficients, batch):
        each = block.weighted(family.unit_deviance(block.y, means)).sum(axis=1)
        deviances += np.where(family.variance(means).min(axis=1) > 0, each, np.inf)
        scores += columns.cross(block.design, family.scores(block, means))
    return deviances, scores


class RefittingJudge:
    """For a formula whose terms change their columns from one model to the next."""

    def __init__(self, scope: Scope, judge: Callable[[Scope], "Judge"]) -> None:
        self.scope, self.judge = scope, judge

    def first(self, subset: Subset) -> Verdict:
        own = Scope(self.scope.frame_of(subset))
        return self.judge(own).first(own.everything)

    def around(
        self, current: Subset, verdict: Verdict | None, subsets: Sequence[Subset]
    ) -> list[Verdict]:
        return parallel_map(self.first, subsets)


Judge = LeastSquaresJudge | LikelihoodJudge | RefittingJudge
