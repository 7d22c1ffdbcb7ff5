"""Which settings a search tries: a whole grid, random ones (Bergstra and Bengio 2012), or those of
Optuna's tree-structured Parzen estimator (Bergstra, Bardenet, Bengio and Kégl 2011)."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from betahat.core.configured import Configured
from betahat.runtime.errors import OptionError, import_extra
from betahat.runtime.seeds import generator

Setting: TypeAlias = dict[str, Any]
# Tries settings, and gives the loss of each; infinite for one that failed.
Judge: TypeAlias = Callable[[list[Setting]], list[float]]

_MOST_SETTINGS = 100_000
_GRID_POINTS = 5
_DRAWS_PER_TRIAL = 20
_creating_study = threading.Lock()


@dataclass(frozen=True, repr=False)
class Between(Configured, tag="Between"):
    """A range for `Tuned` to search. A grid search takes five points of it.

    Args:
        low: Its first value.
        high: Its last. If both are ints, it holds whole numbers only.
        log: Space the values evenly in their logarithms.

    Examples:
        >>> bh.Tuned(bh.Tree("medv ~ ."), {"cp": bh.Between(0.001, 0.1, log=True)})
    """

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 if self.log else -math.inf) < self.low < self.high < math.inf:
            raise OptionError(
                f"{self} needs finite ends with low < high, and above zero on a log scale."
            )

    def __repr__(self) -> str:
        return f"Between({self.low}, {self.high}{', log=True' if self.log else ''})"

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def at(self, share: float) -> float:
        """The value this share of the way along."""
        if self.log:
            value = self.low ** (1 - share) * self.high**share
        else:
            value = self.low * (1 - share) + self.high * share
        return round(value) if self.is_whole else float(min(max(value, self.low), self.high))


Space: TypeAlias = Mapping[str, Between | Sequence[Any]]


def grid_settings(space: Space) -> list[Setting]:
    """Every combination, with the last option changing fastest."""
    axes = [_points(values) for values in space.values()]
    if (count := math.prod(map(len, axes))) > _MOST_SETTINGS:
        raise OptionError(
            f"The grid has {count:,} settings, past the limit of {_MOST_SETTINGS:,}. "
            "Use search='random'."
        )
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*axes)]


def _points(values: Between | Sequence[Any]) -> Sequence[Any]:
    if not isinstance(values, Between):
        return values
    return list(dict.fromkeys(values.at(step / (_GRID_POINTS - 1)) for step in range(_GRID_POINTS)))


def beyond(best: Any, tried: Sequence[Any]) -> list[float]:
    """If `best` is the least or the greatest of some positive numbers, one more step in ratio."""
    if not all(is_number(value) and value > 0 for value in tried):
        return []
    values = sorted(set(tried))
    if len(values) < 2 or best not in (values[0], values[-1]):
        return []
    value = best * best / (values[1] if best == values[0] else values[-2])
    value = round(value) if all(isinstance(each, int) for each in values) else value
    return [value] if value > 0 and value != best else []


def _is_small(space: Space, trials: int) -> bool:
    sizes = (math.inf if isinstance(values, Between) else len(values) for values in space.values())
    return math.prod(sizes) <= trials


def random_settings(space: Space, trials: int, seed: int) -> list[Setting]:
    """Different settings drawn at random; all there are, if that is no more than `trials`."""
    if _is_small(space, trials):
        return grid_settings(space)
    stream, drawn = generator(seed, "search"), {}
    for _ in range(_DRAWS_PER_TRIAL * trials):
        shares = stream.random(len(space)).tolist()
        setting = {name: _at(space[name], at) for name, at in zip(space, shares, strict=True)}
        drawn[repr(setting)] = setting
        if len(drawn) == trials:
            break
    return list(drawn.values())


def _at(values: Between | Sequence[Any], share: float) -> Any:
    return values.at(share) if isinstance(values, Between) else values[int(share * len(values))]


def bayes_search(space: Space, trials: int, seed: int, judge: Judge) -> None:
    """Let Optuna's tree-structured Parzen estimator pick each setting from the losses so far."""
    optuna = import_extra("optuna", "bayes")
    if _is_small(space, trials):
        judge(grid_settings(space))
        return
    blind = min(max(trials // 4, 5), trials)
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=blind, seed=int(generator(seed, "search").integers(2**32))
    )
    study = _quiet_study(optuna, sampler)
    losses: dict[str, float] = {}
    for step in range(3 * trials):
        # The first settings are drawn blind, so they can be tried together.
        asked = [study.ask() for _ in range(1 if step else blind)]
        settings = [{name: _suggest(one, name, space[name]) for name in space} for one in asked]
        new = {repr(setting): setting for setting in settings if repr(setting) not in losses}
        losses.update(zip(new, judge(list(new.values())), strict=True))
        for trial, setting in zip(asked, settings, strict=True):
            study.tell(trial, losses[repr(setting)])
        if len(losses) >= trials:
            return


def _quiet_study(optuna: Any, sampler: Any) -> Any:
    """Optuna announces every study, which nested validation would repeat in each fold."""
    logger = logging.getLogger("optuna")
    with _creating_study:
        level = logger.level
        logger.setLevel(logging.WARNING)
        try:
            return optuna.create_study(sampler=sampler)
        finally:
            logger.setLevel(level)


def _suggest(trial: Any, name: str, values: Between | Sequence[Any]) -> Any:
    if isinstance(values, Between):
        suggest = trial.suggest_int if values.is_whole else trial.suggest_float
        return suggest(name, values.low, values.high, log=values.log)
    if all(map(is_number, values)):
        return sorted(values)[trial.suggest_int(name, 0, len(values) - 1)]
    return values[trial.suggest_categorical(name, list(range(len(values))))]


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def plain(value: Any) -> Any:
    """A value as a saved file gives it back: with tuples for lists and arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value
