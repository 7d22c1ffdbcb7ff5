"""Choosing a spec's options by cross-validation, as a spec of its own."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.folds import FoldsOption, most_folds
from betahat.core.function_scores import function_name
from betahat.core.scores import SCORES, Metric, Truth, chosen_score, require_score
from betahat.core.spec import Spec
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import BetahatError, DataError, OptionError, counted, import_extra, warn
from betahat.runtime.progress import progress
from betahat.runtime.records import Count, OpenShare, Record, Seed, require
from betahat.workflow.resampling.plan import ValidationPlan, on_shared_rows, plan_validation
from betahat.workflow.resampling.split_fits import describe_failure
from betahat.workflow.tuning.search_space import (
    Between,
    Setting,
    Space,
    bayes_search,
    grid_settings,
    plain,
    random_settings,
)
from betahat.workflow.tuning.trials import SettingSearch, Trial, described, shared_fits
from betahat.workflow.wrappers import CompositeFit, Composition, require_options, settings_table

_SETTINGS_SHOWN = 10


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TunedFit(CompositeFit, tag="Tuned.fit"):
    """Its scores chose the setting, which flatters them. `cv(Tuned(...))` gives honest ones."""

    metric: str
    # For each setting in the order tried. Where it failed, the score is NaN.
    settings: tuple[dict[str, Any], ...]
    scores: Floats
    std_errors: Floats
    failures: tuple[str | None, ...]
    choice: int
    # Whether a higher score is better. Files that predate it have only our own scores.
    maximised: bool = False

    _documented = "metric best best_params results"
    _plots = "`tuning`, and those of its model"

    @property
    def best(self) -> Any:
        """The fit with the chosen setting, to all the rows."""
        return self.inner

    @property
    def higher_is_better(self) -> bool:
        return SCORES[self.metric].higher_is_better if self.metric in SCORES else self.maximised

    @property
    def best_params(self) -> dict[str, Any]:
        return dict(self.settings[self.choice])

    @property
    def results(self) -> pl.DataFrame:
        """A row per setting: its options, score, `std_error`, `chosen` and `failure`."""
        return settings_table(list(self.settings)).hstack(
            [
                pl.Series(self.metric, self.scores, nan_to_null=True),
                pl.Series("std_error", self.std_errors, nan_to_null=True),
                pl.Series("chosen", np.arange(len(self.scores)) == self.choice),
                pl.Series("failure", self.failures, pl.String),
            ]
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"results": self.results}

    def own_summary(self) -> Summary:
        order = np.argsort(-self.scores if self.higher_is_better else self.scores, kind="stable")
        shown = [at for at in order[:_SETTINGS_SHOWN].tolist() if self.failures[at] is None]
        failed = [at for at, failure in enumerate(self.failures) if failure is not None]
        return Summary(
            f"Chosen from {counted(len(self.settings), 'setting')} by {self.metric}: "
            + described(self.best_params),
            frame_grid(self.results.drop("chosen", "failure")[shown]),
            "Being picked flatters the best score. Cross-validate the search for an honest one.",
            *(
                f"Failed with {described(self.settings[at])}: {self.failures[at]}"
                for at in failed[:_SETTINGS_SHOWN]
            ),
        )

    def check(self) -> None:
        super().check()
        count = len(self.settings)
        require(self.scores.shape == self.std_errors.shape == (count,), "scores")
        require(len(self.failures) == count and 0 <= self.choice < count, "settings")
        require(self.metric.isidentifier() and all(self.settings), "search")
        require(
            all(setting.keys() == self.settings[0].keys() for setting in self.settings), "search"
        )


@dataclass(frozen=True, repr=False)
class UnsavedMetric(Record, tag="Tuned.unsaved_metric"):
    """What a file keeps of a user's function, since it holds no code."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *arguments: Any) -> float:
        raise ValueError(f"a model file holds no functions. Give metric={self.name} again.")


@dataclass(frozen=True, repr=False)
class Tuned(Composition[TunedFit], tag="Tuned"):
    """A spec whose options, or formula, are chosen by cross-validation.

    Args:
        grid: A list or a `Between` for each option, or for "formula"; by default the model's usual
            values.
        search: "grid" tries every combination. "random" and "bayes" try some.
        trials: How many they try.
        rule: Take the "best" setting, or the simplest within a standard error of it ("1se"):
            simplest as the model knows it, or else first in its list.
        holdout: Score on one split with this share held out, in place of folds.
        extend: Carry a grid of positive numbers on past an edge that has the best value.

    Returns:
        A fit with the chosen setting. The scores in `results` chose it, which flatters them;
        `cv(Tuned(...))` gives honest ones.

    Examples:
        >>> bh.Tuned(bh.KNN("medv ~ ."), {"k": range(1, 10)}).fit(bh.dataset("Boston")).best_params
    """

    spec: Spec[Any]
    grid: Space | None = None
    _: KW_ONLY
    folds: FoldsOption = 5
    metric: Metric | None = None
    search: Literal["grid", "random", "bayes"] = "grid"
    trials: Count = 20
    rule: Literal["best", "1se"] = "best"
    repeats: Count = 1
    holdout: OpenShare | None = None
    extend: bool = False
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_score(self.metric)
        if self.grid is None:
            return
        require_options(self.spec, self.grid)
        for name, values in self.grid.items():
            if not values:
                raise OptionError(f"The grid has no values for '{name}'.")
        object.__setattr__(self, "grid", plain(self.grid) or None)

    def for_saving(self) -> Self:
        if not callable(self.metric) or isinstance(self.metric, UnsavedMetric):
            return self
        return replace(self, metric=UnsavedMetric(function_name(self.metric)))

    @property
    def capabilities(self) -> Capabilities:
        return replace(self.spec.capabilities, path=None)

    @property
    def varies_formula(self) -> bool:
        return "formula" in (self.grid or {}) or super().varies_formula

    def prepare(self, table: Table) -> Frame:
        """The rows that every formula of the grid can use."""
        if self.search == "bayes":
            import_extra("optuna", "bayes")
        first, *others = frames = self._frames(self.reserving_folds(table))
        self._metric(first)
        return on_shared_rows(frames)[0] if any(frame.dropped for frame in others) else first

    def _frames(self, table: Table) -> list[Frame]:
        """One for each formula that can be used. The search will report the others."""
        formulas = (self.grid or {}).get("formula", ())
        if isinstance(formulas, Between) or not formulas:
            return [self.spec.prepare(table)]
        frames, errors = [], []
        for formula in formulas:
            try:
                frames.append(self.spec.with_options(formula=formula).prepare(table))
            except BetahatError as error:
                errors.append(error)
        if not frames:
            raise errors[0]
        return frames

    def _metric(self, frame: Frame) -> str:
        """A model that does not decide by its probabilities is judged by its decisions."""
        can = self.capabilities
        by_probabilities = can.probabilities and (self.metric is not None or not can.own_decision)
        return chosen_score(self.metric, Truth.of(frame), by_probabilities)

    def _space(self, frame: Frame) -> Space:
        space = self.grid or plain(self.spec.search_space(frame))
        if not space:
            raise OptionError(
                f"{type(self.spec).__name__} has no usual values to search. Give a grid, such as "
                "{'formula': ['y ~ x', 'y ~ poly(x, 2)']}."
            )
        return space

    def _settings(self, space: Space) -> list[Setting]:
        if self.search == "grid":
            return grid_settings(space)
        return random_settings(space, self.trials, self.seed)

    def fit_frame(self, frame: Frame) -> TunedFit:
        space = self._space(frame)
        metric = self._metric(frame)
        search = SettingSearch(self.spec, metric)
        try:
            frames = self._frames(frame.table) if "formula" in (self.grid or {}) else [frame]
            study = plan_validation(frames, self.folds, self.repeats, self.seed, self.holdout)
            self._run(search, space, study)
        except DataError as error:
            if not frame.table.resampled:
                raise
            # A small fold may be enough to fit to, but not to split again.
            usable = (one for one in self._settings(space) if self._can_fit(one, frame.table))
            if (setting := next(usable, None)) is None:
                raise
            warn(f"The first setting that could be fitted was taken untried. {error}")
            search.trials = [Trial(setting)]
        trials, choice = search.trials, search.best()
        if self.rule == "1se":
            choice = search.simplest_near(choice, space, self.spec.search_space(frame))
        best = self.spec.with_options(**trials[choice].setting).fit(frame.table)
        return TunedFit(
            spec=self,
            training=best.training,
            inner=best,
            metric=metric,
            settings=tuple(trial.setting for trial in trials),
            scores=np.array([trial.score for trial in trials]),
            std_errors=np.array([trial.std_error for trial in trials]),
            failures=tuple(
                None if one.failure is None else describe_failure(one.failure) for one in trials
            ),
            choice=choice,
            maximised=SCORES[metric].higher_is_better,
        )

    def _can_fit(self, setting: Setting, table: Table) -> bool:
        try:
            self.spec.with_options(**setting).fit(table)
        except BetahatError:
            return False
        return True

    def _run(self, search: SettingSearch, space: Space, study: ValidationPlan) -> None:
        if self.search != "bayes":
            search.judge(self._settings(space), study)
            if self.extend:
                search.extend(space, study)
        else:
            with progress("Tuning", self.trials) as advance:

                def judge(settings: list[Setting]) -> list[float]:
                    losses = search.judge(settings, study)
                    advance(len(settings))
                    return losses

                bayes_search(space, self.trials, self.seed, judge)
        search.report_failures()

    def estimated_seconds(self, frame: Frame) -> float:
        entries = shared_fits(self.spec, [Trial(s) for s in self._settings(self._space(frame))])
        costs = [entry.spec.estimated_seconds(frame) for entry, _ in entries]
        folds = most_folds(self.folds, frame)
        fits = 1 - self.holdout if self.holdout else self.repeats * (folds - 1)
        return fits * sum(costs) + max(costs, default=0.0)
