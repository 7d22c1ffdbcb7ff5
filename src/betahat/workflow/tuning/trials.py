"""Trying settings on the folds of a study, and picking one of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.core.scores import SCORES
from betahat.core.spec import Spec
from betahat.runtime.errors import BetahatError, warn
from betahat.workflow.resampling.cross_validation import Validation
from betahat.workflow.resampling.fold_predictions import predict_held_out
from betahat.workflow.resampling.plan import ValidationPlan
from betahat.workflow.resampling.split_fits import Entry, describe_failure
from betahat.workflow.tuning.search_space import (
    Between,
    Setting,
    Space,
    beyond,
    is_number,
    plain,
)

# Settings are tried in batches whose held-out predictions are about this many numbers.
_BATCH_VALUES = 1 << 23
_MOST_EXTENSIONS = 3


@dataclass
class Trial:
    setting: Setting
    score: float = np.nan
    std_error: float = np.nan
    failure: Exception | None = None

    def record(self, validation: Validation, metric: str) -> None:
        self.failure = validation.outcome.failure
        if self.failure is None:
            measure = validation.measure(metric)
            self.score, self.std_error = measure.value, measure.std_error


def shared_fits(spec: Spec[Any], trials: Sequence[Trial]) -> list[tuple[Entry, list[Trial]]]:
    """Trials that differ only in the model's path option share a fit. Bad options fail here."""
    groups: dict[str, tuple[Spec[Any], list[Trial]]] = {}
    path = spec.capabilities.path
    for trial in trials:
        try:
            candidate = spec.with_options(**trial.setting)
        except BetahatError as error:
            trial.failure = error
            continue
        others = {name: value for name, value in trial.setting.items() if name != path}
        key = repr(others if candidate.capabilities.path == path else trial.setting)
        groups.setdefault(key, (candidate, []))[1].append(trial)
    return [
        (Entry(first, tuple(trial.setting[path] for trial in group)), group)
        if path in group[0].setting and first.capabilities.path == path and len(group) > 1
        else (Entry(first), group)
        for first, group in groups.values()
    ]


@dataclass
class SettingSearch:
    spec: Spec[Any]
    metric: str
    trials: list[Trial] = field(default_factory=list)

    def loss(self, trial: Trial) -> float:
        return SCORES[self.metric].loss(trial.score)

    def judge(self, settings: list[Setting], study: ValidationPlan) -> list[float]:
        trials = [Trial(setting) for setting in settings]
        self.trials += trials
        entries = shared_fits(self.spec, trials)
        width = 1 if study.classes is None else len(study.classes.levels)
        each = study.folds.assignment.size * width * max(len(trials) // max(len(entries), 1), 1)
        size = max(_BATCH_VALUES // each, 1)
        classes_only = study.classes is not None and SCORES[self.metric].needs_labels
        for batch in (entries[at : at + size] for at in range(0, len(entries), size)):
            asked = [entry._replace(classes_only=classes_only) for entry, _ in batch]
            outcomes = predict_held_out(asked, study, "Tuning")
            for (entry, group), results in zip(batch, outcomes, strict=True):
                # A setting that is listed twice has one outcome.
                results = results if entry.path else results * len(group)
                for trial, outcome in zip(group, results, strict=True):
                    trial.record(Validation(entry.spec, study, outcome), self.metric)
        return [self.loss(trial) for trial in trials]

    def extend(self, space: Space, study: ValidationPlan) -> None:
        """While the best setting is at an edge of an option's values, try the next one beyond."""
        for _ in range(_MOST_EXTENSIONS):
            best, count = self.trials[self.best()], len(self.trials)
            settings = [
                best.setting | {name: value}
                for name in space
                for value in beyond(best.setting[name], [one.setting[name] for one in self.trials])
            ]
            self.judge(settings, study)
            # Nobody asked for these, so one that the model refuses is no failure.
            self.trials[count:] = [one for one in self.trials[count:] if one.failure is None]
            if self.trials[self.best()] is best:
                return

    def report_failures(self) -> None:
        failed = [trial for trial in self.trials if trial.failure is not None]
        if not failed:
            return
        first = failed[0].failure
        assert first is not None
        cause = f"With {described(failed[0].setting)}: {describe_failure(first)}"
        if len(failed) == len(self.trials):
            kind = type(first) if isinstance(first, BetahatError) else BetahatError
            raise kind(f"Every setting failed. {cause}") from first
        warn(f"{len(failed):,} of {len(self.trials):,} settings failed. {cause}")

    def best(self) -> int:
        ranks = [(trial.failure is not None, self.loss(trial)) for trial in self.trials]
        return ranks.index(min(ranks))

    def simplest_near(self, best: int, space: Space, usual: Space) -> int:
        limit = self.loss(self.trials[best]) + self.trials[best].std_error
        near = [at for at, trial in enumerate(self.trials) if self.loss(trial) <= limit]

        def complexity(at: int) -> list[float]:
            setting = self.trials[at].setting
            return [_complexity(setting[name], space[name], usual.get(name)) for name in space]

        return min(near, key=complexity, default=best)


def _complexity(value: Any, searched: Between | Sequence[Any], usual: Any) -> float:
    """A model lists its usual values from the simplest up, which shows the direction."""
    numbers = [known for known in plain(usual or ()) if is_number(known)]
    if isinstance(searched, Between) or (len(numbers) > 1 and all(map(is_number, searched))):
        return -value if numbers and numbers[0] > numbers[-1] else value
    return searched.index(value) if value in searched else len(searched)


def described(setting: Setting) -> str:
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in setting.items()
    )
