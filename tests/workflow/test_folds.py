import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh
from betahat.core.folds import holdout, make_folds, stable_order
from betahat.data.table import as_table

IRIS = bh.dataset("iris")


def table(groups=None, time=None, **columns):
    roles = {name: values for name, values in [("g", groups), ("t", time)] if values is not None}
    named = {"groups": "g" if "g" in roles else None, "time": "t" if "t" in roles else None}
    return as_table(roles | columns).with_roles(**named)


def sides(folds):
    return [(folds.train(split), folds.test(split)) for split in folds.splits]


def test_classes_are_stratified_and_sizes_even():
    data = table(y=["a"] * 83 + ["b"] * 14 + ["c"] * 6)
    folds = make_folds(data, 5, strata=data.column("y"), repeats=3)
    for assignment in folds.assignment:
        assert np.ptp(np.bincount(assignment)) == 1
        for code in range(3):
            assert np.ptp(np.bincount(assignment[data.column("y").codes == code])) <= 1
    assert not np.array_equal(*folds.assignment[:2])


@pytest.mark.parametrize("seed", range(5))
def test_very_unequal_groups_give_even_folds(seed):
    groups = np.repeat(np.arange(104), [200, 180, 150, 120, *[5] * 50, *[2] * 50])
    folds = make_folds(table(groups), 5, seed=seed, repeats=2)
    for train, test in sides(folds):
        assert not set(groups[train]) & set(groups[test])
        assert abs(len(test) - 200) <= 5
    assert not np.array_equal(*folds.assignment)
    assert abs(holdout(table(groups), 0.25, seed=seed).mean() - 0.25) < 0.01


def test_one_huge_group_leaves_no_fold_empty():
    folds = make_folds(table([0] * 1000 + [1, 2, 3, 4]), 4)
    assert sorted(len(test) for _, test in sides(folds)) == [1, 1, 2, 1000]


def test_groups_are_stratified_too():
    groups = np.repeat(np.arange(60), 4)
    data = table(groups, y=np.array(["a", "b", "c"])[np.minimum(groups % 12, 2)])
    classes = data.column("y")
    for _, test in sides(make_folds(data, 5, strata=classes)):
        assert classes[test].counts.tolist() == [4, 4, 40]


def test_time_folds_look_only_backwards():
    time = np.random.default_rng(0).integers(30, size=200)
    pairs = sides(make_folds(table(time=time), 5))
    assert len(pairs) == 5
    for train, test in pairs:
        assert time[train].max() < time[test].min()
        assert len(train) == np.count_nonzero(time < time[test].min())


PANEL = np.repeat(np.arange(20), 12), np.tile(np.arange(12), 20)
EPISODES = np.repeat(np.arange(60), 4), np.repeat(np.arange(60), 4) + np.tile(np.arange(4), 60)


@pytest.mark.parametrize(("groups", "time"), [PANEL, EPISODES])
def test_groups_with_time_keep_both_promises(groups, time):
    pairs = sides(make_folds(table(groups, time), 5))
    assert len(pairs) == 5
    for train, test in pairs:
        assert time[train].max() < time[test].min()
        assert not set(groups[train]) & set(groups[test])
    held = holdout(table(groups, time), 0.25)
    assert held.mean() == 0.25
    assert not set(groups[held]) & set(groups[~held])


def test_inner_loops_make_do_with_few_groups():
    data = table([0, 0, 1, 1, 2, 2])
    assert make_folds(data.take(np.arange(6)), 10).count == 3


@pytest.mark.parametrize(
    ("data", "folds", "message"),
    [
        (table(x=range(4)), 5, "5 folds from 4 rows"),
        (table([1, 1, 2, 2]), 3, "3 folds from 2 groups"),
        (table([1, 1, 1]), "loo", "from 1 group"),
        (table([1, None, 2]), 2, "missing in row 2"),
        (table(time=[1, 1, 2, 2]), 2, "2 distinct times"),
        (table(time=["May", "June", "July"]), 2, "text"),
        (table([1] * 6, range(6)), 2, "too few groups"),
        (table(f=[1, 1]), "f", "same fold"),
        (table([1, 1, 2, 2], f=[1, 2, 1, 2]), "f", "one group of 'g' in different folds"),
        (table(time=range(4), f=[1, 2, 1, 2]), "f", "do not follow one another"),
    ],
)
def test_impossible_folds(data, folds, message):
    with pytest.raises(bh.DataError, match=message):
        make_folds(data, folds)


def test_split_is_a_partition_in_the_callers_type():
    frame = pd.DataFrame({"x": range(50)}, index=range(100, 150))
    train, test = bh.split(frame, test=0.3)
    assert (len(train), len(test)) == (35, 15)
    assert pd.concat([train, test]).sort_index().equals(frame)
    assert test.equals(bh.split(frame, test=0.3)[1])
    assert not test.equals(bh.split(frame, test=0.3, seed=1)[1])


def test_split_by_strata_groups_and_time():
    assert (
        bh.split(IRIS, strata="Species")[1]["Species"].value_counts()["count"].to_list() == [10] * 3
    )
    data = pl.DataFrame({"x": range(100), "g": np.arange(100) // 5})
    assert sorted(bh.split(data, 0.1, strata="x")[1]["x"] // 10) == list(range(10))
    train, test = bh.split(data, groups="g", strata="x")
    assert test.height == 20
    assert not set(train["g"]) & set(test["g"])
    assert bh.split(data, time="x")[1]["x"].to_list() == list(range(80, 100))


def test_split_says_when_groups_overlap_in_time():
    with pytest.warns(bh.BetahatWarning, match="overlap"):
        bh.split(dict(zip("gt", PANEL, strict=True)), groups="g", time="t")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (IRIS, {"test": 1}, "below 1"),
        (IRIS, {"strata": "species"}, "Did you mean 'Species'"),
        (IRIS[:1], {}, "1 row"),
        (IRIS[:50], {"groups": "Species"}, "too few groups"),
    ],
)
def test_bad_split(data, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.split(data, **options)


@pytest.mark.parametrize("seed", range(20))
def test_every_fold_of_a_short_panel_has_other_groups_past(seed):
    stream = np.random.default_rng(seed)
    count, waves = stream.integers(2, 9), stream.integers(2, 5)
    groups, times = np.repeat(np.arange(count), waves), np.tile(np.arange(waves), count)
    folds = make_folds(table(groups, times).take(np.arange(len(times))), 5, seed=seed)
    assert folds.splits
    for train, test in sides(folds):
        assert times[train].max() < times[test].min()
        assert not set(groups[train]) & set(groups[test])


def test_a_resample_of_one_moment_still_keeps_groups_whole():
    groups = np.repeat(np.arange(6), 2)
    folds = make_folds(table(groups, [7] * 12).take(np.arange(12)), 3)
    assert len(folds.splits) == 3
    for train, test in sides(folds):
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("most", [100, 100_000])
def test_stable_order(most):
    codes = np.append(np.random.default_rng(0).integers(-1, most, 200_000), -1)
    np.testing.assert_array_equal(stable_order(codes), np.argsort(codes, kind="stable"))
