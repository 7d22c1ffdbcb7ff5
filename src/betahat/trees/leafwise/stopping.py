"""Early stopping: the rows to hold out, and the rounds until their loss stops falling."""

import numpy as np

from betahat.core.folds import holdout, make_folds
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.progress import progress
from betahat.trees.leafwise.booster import Booster
from betahat.trees.level_means import with_copies_grouped

# Below this many rows, those held out are missed: the chosen rounds are run again on all of them.
PLENTY_OF_ROWS = 20_000
# Below this many, one held-out set is too noisy, and the losses of several are averaged.
FEW_ROWS = 2_000
# Below this many, a few rows can decide the rounds, so each row is held out just once, in folds.
VERY_FEW_ROWS, _FOLDS = 500, 5
# Progress is a fall in the held-out loss by this share of it.
_LEAST_FALL = 5e-4


def signed_weights(frame: Frame, weights: Floats, seed: int) -> list[Floats]:
    """For each held-out set, the weights with its rows' made negative."""
    usable = np.flatnonzero(weights)
    if len(usable) < 2:
        raise DataError("Early stopping needs two rows or more. Set rounds.")
    table = with_copies_grouped(frame).table.take(frame.rows[usable], resampled=False)
    strata = frame.response[usable] if isinstance(frame.response, Factor) else None
    signed = []
    for held in _held_out_sets(table, strata, seed):
        signed.append(weights.copy())
        signed[-1][usable[held]] *= -1
    return signed


def _held_out_sets(table: Table, strata: Factor | None, seed: int) -> list[Bools]:
    if table.height < VERY_FEW_ROWS and table.time is None and table.groups is None:
        folds = make_folds(table, min(_FOLDS, table.height), strata=strata, seed=seed)
        return [folds.assignment[0] == fold for fold in range(folds.count)]
    share = 0.2 if table.height < PLENTY_OF_ROWS else 0.1
    repeats = 3 if table.height < FEW_ROWS and table.time is None else 1
    return [holdout(table, share, strata=strata, seed=3 * seed + at) for at in range(repeats)]


def run(boosters: list[Booster], most: int, patience: int | None = None) -> Floats:
    """Advance them together. Returns their mean losses after each round."""
    history = []
    lowest, last_progress = sum(booster.losses[1] for booster in boosters), 0
    least_fall = lowest * boosters[0].problem.loss.resolution
    with progress("Boosting", most) as advance:
        for done in range(1, most + 1):
            for booster in boosters:
                booster.advance()
            history.append([booster.losses for booster in boosters])
            advance(1)
            held_out = sum(loss for _, loss in history[-1])
            if held_out < lowest * (1 - _LEAST_FALL) - least_fall:
                lowest, last_progress = held_out, done
            if patience is not None and done - last_progress >= patience:
                break
    return np.mean(history, axis=1)
