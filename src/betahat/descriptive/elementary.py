"""The tests of Student (1908) and Welch (1947), Wilcoxon (1945), Kruskal and Wallis (1952), and
Shapiro and Wilk (1965), with R's defaults."""

from typing import Any

import numpy as np
from scipy import stats

from betahat.data.table import Data
from betahat.descriptive.samples import Samples, read_samples
from betahat.descriptive.significance import Alternative, SignificanceTest, checked_alternative
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import OpenShare, checked

# As in R: from this size of a sample on, rank tests take the normal approximation.
_EXACT_BELOW = 50
_SHAPIRO_SIZES = 3, 5000


def t_test(
    formula: str,
    data: Data = None,
    paired: str | None = None,
    equal_var: bool = False,
    mu: float = 0,
    *,
    alternative: Alternative = "two-sided",
    level: float = 0.95,
) -> SignificanceTest:
    """Test a mean, or the first group's mean less the second's, as R's `t.test`.

    Args:
        formula: `"y ~ g"` for two groups, or `"y ~ 1"` for one sample; or that sample's values.
        paired: The column that pairs the rows of the two groups.
        equal_var: Take the groups' variances as equal, in place of Welch's test.
        mu: The value under the null hypothesis.

    Returns:
        The test, with its estimate and interval.

    Examples:
        >>> bh.t_test("Price ~ Origin", bh.dataset("Cars93")).p_value
    """
    samples = read_samples("t_test", formula, data, paired=paired)
    mu, level = checked("mu", mu, float), checked("level", level, OpenShare)
    sides, pools = checked_alternative(alternative), checked("equal_var", equal_var, bool)
    sizes = np.array([len(sample) for sample in samples.values])
    if sizes.min() < 2 and not (pools and sizes.sum() > 2):
        raise DataError(f"t_test needs two values of '{samples.response}' or more in a sample.")
    means = np.array([sample.mean() for sample in samples.values])
    squares = np.array([np.var(sample) for sample in samples.values]) * sizes
    df = float((sizes - 1).sum())
    variances = (squares.sum() / df if pools else squares / (sizes - 1)) / sizes
    estimate, error = float(means[0] - means[1:].sum()), float(np.sqrt(variances.sum()))
    if error <= 2e-15 * np.abs(means).max():
        raise DataError(f"'{samples.response}' does not vary, so it has no t test.")
    if len(sizes) == 2 and not pools:
        df = float(1 / np.sum((variances / variances.sum()) ** 2 / (sizes - 1)))
    statistic = (estimate - mu) / error
    tails = {"less": stats.t.cdf(statistic, df), "greater": stats.t.sf(statistic, df)}
    margin = error * stats.t.ppf((1 + level) / 2 if sides == "two-sided" else level, df)
    method, subject, names = _t_test_wording(samples, pools)
    return SignificanceTest(
        method=method,
        symbol="t",
        statistic=statistic,
        df=df,
        p_value=float(tails.get(sides, 2 * min(tails.values()))),
        estimate=estimate,
        std_error=error,
        conf_low=-np.inf if sides == "less" else float(estimate - margin),
        conf_high=np.inf if sides == "greater" else float(estimate + margin),
        alternative=sides,
        null=(subject, mu),
        level=level,
        sample_estimates=dict(zip(names, means.tolist(), strict=True)),
        **samples.description,
    )


def _t_test_wording(samples: Samples, pools: bool) -> tuple[str, str, list[str]]:
    """The test's name, what it is about, and the names of the means."""
    if samples.grouping is None:
        return "One Sample t-test", "mean", [f"mean of {samples.response}"]
    first, *second = samples.groups
    if not second:
        return "Paired t-test", "mean difference", [f"mean difference ({first})"]
    return (
        "Two Sample t-test" if pools else "Welch Two Sample t-test",
        f"difference in means between group {first} and group {second[0]}",
        [f"mean in group {name}" for name in samples.groups],
    )


def wilcox_test(
    formula: str,
    data: Data = None,
    paired: str | None = None,
    mu: float = 0,
    *,
    alternative: Alternative = "two-sided",
    exact: bool | None = None,
    correct: bool = True,
) -> SignificanceTest:
    """The rank sum test of two groups, or the signed rank test of one sample or of pairs.

    It shares options with `t_test`.

    Args:
        exact: Whether the p-value is exact, or by the normal approximation. As in R's
            `wilcox.test`, it is exact by default for samples under 50 without ties or zeros.
        correct: Give that approximation a continuity correction.

    Returns:
        The test.

    Examples:
        >>> bh.wilcox_test("Price ~ Origin", bh.dataset("Cars93")).p_value
    """
    samples = read_samples("wilcox_test", formula, data, paired=paired, by_ranks=True)
    sides, correct = checked_alternative(alternative), checked("correct", correct, bool)
    first, others = samples.values[0] - checked("mu", mu, float), samples.values[1:]
    ranked = np.concatenate([first, *others]) if others else np.abs(np.append(first, 0))
    distinct = _require_variation(samples, ranked)
    if checked("exact", exact, bool | None) is None:
        exact = distinct == len(ranked) and max(map(len, samples.values)) < _EXACT_BELOW
    elif exact and distinct < len(ranked):
        raise OptionError("The exact p-value needs values without ties, or differences of zero.")
    options = {"alternative": sides, "method": "exact" if exact else "asymptotic"}
    if others:
        statistic, p_value = stats.mannwhitneyu(first, *others, use_continuity=correct, **options)
    else:
        first = first[first != 0]
        statistic = stats.rankdata(np.abs(first))[first > 0].sum()
        p_value = stats.wilcoxon(first, correction=correct, **options).pvalue
    ending = "exact test" if exact else "test with continuity correction" if correct else "test"
    return SignificanceTest(
        method=f"Wilcoxon {'rank sum' if others else 'signed rank'} {ending}",
        symbol="W" if others else "V",
        statistic=float(statistic),
        p_value=float(p_value),
        alternative=sides,
        null=("location shift" if samples.grouping else "location", mu),
        **samples.description,
    )


def kruskal_test(formula: str, data: Data) -> SignificanceTest:
    """Test by ranks whether any number of groups differ, as R's `kruskal.test`.

    Args:
        formula: As `"y ~ g"`.

    Returns:
        The test.

    Examples:
        >>> bh.kruskal_test("Price ~ Type", bh.dataset("Cars93")).p_value
    """
    samples = read_samples("kruskal_test", formula, data, any_number=True, by_ranks=True)
    _require_variation(samples, np.concatenate(samples.values))
    statistic, p_value = stats.kruskal(*samples.values)
    return SignificanceTest(
        method="Kruskal-Wallis rank sum test",
        symbol="Kruskal-Wallis chi-squared",
        statistic=float(statistic),
        df=len(samples.groups) - 1,
        p_value=float(p_value),
        **samples.description,
    )


def shapiro_test(formula: Any, data: Data = None) -> SignificanceTest:
    """Test whether 3 to 5,000 values are normal, as R's `shapiro.test`.

    Args:
        formula: `"y ~ 1"`, or the values themselves.

    Returns:
        The test.

    Examples:
        >>> bh.shapiro_test(bh.lm("Price ~ Weight", bh.dataset("Cars93")).residuals).p_value
    """
    samples = read_samples("shapiro_test", formula, data)
    values, (least, most) = samples.values[0], _SHAPIRO_SIZES
    if samples.grouping is not None:
        raise OptionError("shapiro_test takes one sample: 'y ~ 1', or a fit's residuals.")
    if not least <= len(values) <= most:
        raise DataError(f"shapiro_test needs {least} to {most:,} values, not {len(values):,}.")
    _require_variation(samples, values)
    statistic, p_value = stats.shapiro((values - values.mean()) / np.ptp(values))
    return SignificanceTest(
        method="Shapiro-Wilk normality test",
        symbol="W",
        statistic=float(statistic),
        p_value=float(p_value),
        **samples.description,
    )


def _require_variation(samples: Samples, values: Any) -> int:
    """How many distinct values there are."""
    if (count := len(np.unique(values))) < 2:
        raise DataError(f"'{samples.response}' does not vary, so there is nothing to test.")
    return count
