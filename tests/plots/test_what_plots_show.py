"""Plots show the right numbers, keep text as text, and stay small."""

from datetime import date
from itertools import combinations

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

import betahat as bh
from betahat.plots.wording import short_names

BOSTON, IRIS = bh.dataset("Boston"), bh.dataset("iris")


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_diagnostics_label_the_rows_that_r_does():
    axes = bh.lm("medv ~ .", BOSTON).plot().axes
    labels = [{text for text in texts(ax) if text.isdigit()} for ax in axes]
    assert labels == [{"369", "372", "373"}] * 3 + [{"365", "369", "373"}]


def test_labels_count_the_dropped_rows_too():
    table = pl.DataFrame({"x": [None, *range(9)], "y": [0, 0, 1, 2, 3, 40, 5, 6, 7, 8]})
    fit = bh.lm("y ~ x", table.with_columns(who=pl.Series(list("abcdefghij"))))
    assert texts(fit.plot("residuals", extremes=1).axes[0]) == ["6"]
    assert texts(fit.plot("residuals", extremes=1, labels="who").axes[0]) == ["f"]


def test_bands_are_the_fit_s_intervals():
    fit = bh.lm("medv ~ lstat", BOSTON)
    ax = fit.plot("curve").axes[0]
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, 34.55384 - 0.95005 * x, atol=1e-3)
    for band, interval in zip(ax.collections[1:], ("confidence", "prediction"), strict=True):
        ends = fit.predict({"lstat": x}, interval=interval)
        assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(ends["upper"].max())


def test_roc_has_the_area_that_it_states():
    biopsy = bh.dataset("biopsy").drop("ID")
    ax = bh.glm("class ~ .", biopsy, family="binomial").plot("roc").axes[0]
    x, y = ax.lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(0.9963248)
    assert ax.get_legend().get_texts()[0].get_text() == "AUC 0.996"


def test_support_vectors_are_ringed():
    table = {"a": [1, 1, 2, 3, 3, 4], "b": [1, 2, 1, 3, 4, 3], "y": list("nnnppp")}
    ax = bh.svm("y ~ a + b", table, kernel="linear", cost=1e6).plot().axes[0]
    assert sorted(ax.collections[-1].get_offsets().tolist()) == [[1, 2], [2, 1], [3, 3]]
    assert ax.collections[-2].levels.tolist() == [-1, 0, 1]


def test_tree_is_cut_at_the_depth():
    boxes = texts(bh.tree("medv ~ .", BOSTON).plot(depth=1).axes[0])[:3]
    assert [box.split() for box in boxes[1:]] == [
        ["rm", "<", "6.941", "→", "19.9", "n", "=", "430"],
        ["rm", "≥", "6.941", "→", "37.2", "n", "=", "76"],
    ]


def test_dendrogram_colours_follow_the_cut():
    tree = bh.hclust(bh.dataset("USArrests"), scale=True)
    ax = tree.plot(k=4).axes[0]
    assert [t.get_text() for t in ax.get_xticklabels()] == [tree.row_labels[i] for i in tree.order]
    links = zip(ax.collections[0].get_segments(), ax.collections[0].get_colors(), strict=True)
    leaves = {int(link[0, 0]): to_hex(color) for link, color in links if link[0, 1] == 0}
    pairs = {(tree.cut(k=4)[row], leaves[place]) for place, row in enumerate(tree.order)}
    assert len(pairs) == len(set(leaves.values())) == 4


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [("USArrests", "biplot", 54), ("USArrests", "individuals", 50), ("Cars93", "variables", 18)],
)
def test_labels_do_not_overlap(name, kind, count):
    figure = bh.pca(bh.dataset(name)).plot(kind)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent().padded(-0.5) for text in figure.axes[0].texts]
    assert len(boxes) == count
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_missing_patterns():
    table = {"a": [1, None, None, 4, 5, 6], "b": [1, None, None, None, 5, 6], "c": range(6)}
    ax = bh.explore(table).plot("missing").axes[0]
    assert [t.get_text() for t in ax.get_xticklabels()] == ["b", "a"]
    assert [t.get_text().split()[0] for t in ax.get_yticklabels()] == ["3", "2", "1"]
    assert ax.collections[0].get_array().tolist() == [[0, 0], [1, 1], [1, 0]]


def test_wrappers_plot_through_to_their_model():
    tuned = bh.Tuned(bh.Tree("Species ~ ."), {"min_leaf": [2, 10]})
    fit = bh.Pipeline(bh.Scale(), tuned).fit(IRIS)
    titles = [fit.plot(kind).axes[0].get_title("left") for kind in (None, "tree", "confusion")]
    assert titles == ["Tuning", "Tree", "Confusion table"]
    fit = bh.Pipeline(bh.PCA(components=2), bh.LM("medv ~ .")).fit(BOSTON)
    assert fit.plot("residuals", data=BOSTON).axes[0].has_data()
    assert bh.step("medv ~ .", BOSTON).plot("qq").axes[0].has_data()


@pytest.mark.parametrize("kind", ["curve", "importance", "confusion", "boundary", "coefficients"])
@pytest.mark.parametrize("own_axes", [False, True])
def test_names_are_not_mathematics(kind, own_axes):
    name = r"$\oops{$"
    table = IRIS.rename({"Sepal.Length": name}).with_columns(
        y=pl.when(pl.col("Species") == "versicolor")
        .then(pl.lit("_" + name))
        .otherwise(pl.lit("$a$"))
    )
    fit = bh.multinom(f"y ~ `{name.replace(chr(92), chr(92) * 2)}` + Sepal.Width", table)
    figure = fit.plot(kind, ax=plt.subplots()[1] if own_axes else None)
    figure.draw_without_rendering()
    assert any("oops" in text.get_text() for text in figure.findobj(Text))


def test_many_rows_make_few_marks():
    x, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    table = {"x": x, "y": x + noise, "up": x + noise > 0}
    for figure in (bh.lm("y ~ x", table).plot(), bh.multinom("up ~ x", table).plot("roc")):
        for ax in figure.axes:
            assert sum(len(c.get_offsets()) for c in ax.collections) < 5000
            assert sum(len(line.get_xdata()) for line in ax.lines) < 10_000


def test_nothing_is_shown_and_no_setting_changes(monkeypatch):
    monkeypatch.setattr(plt, "show", pytest.fail)
    plt.figure()
    before = dict(mpl.rcParams)
    figure, axes = plt.subplots(2, 2)
    assert bh.lm("medv ~ rm", BOSTON).plot(ax=axes) is figure
    assert len(figure.axes) == 4 and dict(mpl.rcParams) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "roc"}, "no plot 'roc'. It has: diagnostics"),
        ({"kind": "curve", "colum": "rm"}, "Did you mean 'column'"),
        ({"kind": "curve", "column": "age"}, "does not use a column 'age'"),
        ({"ax": "here"}, "matplotlib Axes"),
    ],
)
def test_wrong_requests_leave_no_figure(options, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.lm("medv ~ rm", BOSTON).plot(**options)
    assert not plt.get_fignums()


def tick_texts(figure, axis="x"):
    figure.draw_without_rendering()
    return [label.get_text() for label in getattr(figure.axes[0], f"get_{axis}ticklabels")()]


DAYS = pl.date_range(date(2001, 1, 1), date(2008, 12, 1), "1mo", eager=True)
SALES = pl.DataFrame({"day": DAYS, "price": 4e7 * (np.arange(96) >= 38) + 1e5 * np.arange(96)})


def test_dates_are_shown_as_dates():
    fit = bh.tree("price ~ day", SALES)
    for figure in (
        fit.plot("curve"),
        fit.plot("partial_dependence"),
        bh.explore(SALES).plot("distribution", column="day"),
    ):
        assert "2004" in tick_texts(figure)
    assert texts(fit.plot(depth=1).axes[0])[1].split()[:3] == ["day", "<", "2004-02-16"]


def test_large_numbers_are_short_and_need_no_factor():
    figure = bh.lm("price ~ day", SALES).plot("curve")
    assert {"0", "20M", "40M"} <= set(tick_texts(figure, "y"))
    assert not figure.axes[0].yaxis.get_offset_text().get_text()


def test_long_names_keep_what_tells_them_apart():
    question = "How satisfied were you, all in all, with the {} that you received last year?"
    names = [question.format(what) for what in ("care", "food", "food and drink")]
    names += [f"`{names[0]}`{level}" for level in ("Very much", "Not much")]
    labels = short_names(names)
    assert len(set(labels)) == 5 and max(map(len, labels)) <= 32
    assert "care" in labels[0] and labels[3].endswith("Very much")


def test_a_long_name_leaves_a_tree_its_threshold():
    name = "average number of rooms per dwelling in the census tract"
    ax = bh.tree("medv ~ .", BOSTON.rename({"rm": name})).plot(depth=1).axes[0]
    assert "6.941" in texts(ax)[1]


def test_a_legend_does_not_squeeze_the_plot():
    table = IRIS.with_columns(pl.col("Species").cast(str) + " as Anderson found it on the Gaspé")
    figure = bh.knn("Species ~ .", table).plot()
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().width * figure.get_figwidth() > 4


def test_whole_numbers_fill_a_histogram_evenly():
    ax = bh.explore({"n": np.arange(1000) % 500}).plot("distribution").axes[0]
    assert len(set(ax.patches[0].get_data().values[:-1])) == 1


def test_silhouettes_of_named_groups():
    figure = bh.silhouette(IRIS.drop("Species"), IRIS["Species"]).plot()
    assert tick_texts(figure, "y")[0] == "setosa (n = 50)"


def test_a_thinned_curve_keeps_its_area():
    stream = np.random.default_rng(0)
    truth = stream.random(100_000) < 0.1
    curve = bh.roc(truth, np.maximum(truth + stream.normal(size=len(truth)), 0.3))
    x, y = curve.plot().axes[0].lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(curve.auc, abs=1e-4)


def test_a_validations_roc_curve_compares_rows_within_folds():
    rng, time = np.random.default_rng(0), np.arange(1000)
    drifting = {"t": time, "x": rng.normal(size=1000), "y": rng.random(1000) < time / 1000}
    result = bh.cv(bh.GLM("y ~ x", family="binomial"), drifting, time="t")
    (label,) = result.plot("roc").axes[0].get_legend().get_texts()
    assert label.get_text() == f"AUC {result.roc().auc:.3f}" and abs(result.roc().auc - 0.5) < 0.1


def test_chances_of_zero_and_one_have_the_plots_of_classes():
    x = np.random.default_rng(0).normal(size=200)
    result = bh.cv(bh.Tree("y ~ x"), {"x": x, "y": (x > 0.2) * 1.0}, 3)
    for kind in ("roc", "calibration", "confusion"):
        assert result.plot(kind).axes


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_intervals_of_two_factors_stand_side_by_side():
    fit = bh.lm("Price ~ DriveTrain + Origin", bh.dataset("Cars93"))
    ax = fit.plot("curve", column="DriveTrain", by="Origin").axes[0]
    usa, imported = (np.array(bars.get_segments()) for bars in ax.collections)
    np.testing.assert_allclose(imported[:, 0, 0] - usa[:, 0, 0], 0.2)
    rows = {"DriveTrain": ["4WD", "Front", "Rear"], "Origin": "non-USA"}
    np.testing.assert_allclose(imported[:, :, 1], fit.predict(rows, interval="confidence")[:, 1:])


@pytest.mark.parametrize(
    ("by", "values"), [("chas", ["0", "1"]), ("rm", ["5.593", "6.208", "7.148"])]
)
def test_a_curve_for_each_of_a_few_values_of_a_number(by, values):
    fit = bh.lm(f"medv ~ {by} * lstat", BOSTON)
    ax = fit.plot("curve", by=by).axes[0]
    assert legend_texts(ax) == values
    for line, value in zip(ax.lines, values, strict=True):
        x, y = line.get_data()
        np.testing.assert_allclose(y, fit.predict({"lstat": x, by: float(value)}))


def test_curves_by_a_date_are_named_by_dates():
    fit = bh.lm("price ~ x + day", SALES.with_columns(x=np.arange(96) % 7))
    assert legend_texts(fit.plot("curve", by="day").axes[0])[0] == "2001-11-01"


@pytest.mark.parametrize("options", [{"level": 95}, {"column": 3}, {"column": "rm", "by": "rm"}])
def test_options_are_checked(options):
    with pytest.raises(bh.OptionError, match="must"):
        bh.lm("medv ~ rm", BOSTON).plot("curve", **options)
