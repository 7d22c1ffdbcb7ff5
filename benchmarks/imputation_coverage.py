"""How often the pooled 95% intervals hold the true coefficient.

python -m benchmarks.imputation_coverage [REPEATS] [CASE ...]
"""

import sys

import numpy as np
from scipy.special import expit

import betahat as bh

ROWS, SLOPE = 300, 0.5


def hidden(values, chances, stream):
    return np.where(stream.random(ROWS) < chances, np.nan, values)


def linear(stream, x, z, noise):
    y = SLOPE * x + z + noise
    return bh.LM("y ~ x + z"), {"y": y, "x": hidden(x, expit(y - 0.5), stream), "z": z}, "x"


def logarithm(stream, x, z, noise):
    _, data, _ = linear(stream, x, z, noise)
    return bh.LM("y ~ log(x) + z"), data | {"x": np.exp(data["x"])}, "log(x)"


def skewed(stream, x, z, noise):
    return linear(stream, stream.exponential(size=ROWS), z - 0.5, noise)


def binary(stream, x, z, noise):
    return linear(stream, (x > 0) * 1.0, z, noise)


def every_column(stream, x, z, noise):
    data = {"y": SLOPE * x + z + noise, "x": x, "z": z}
    return bh.LM("y ~ x + z"), {k: hidden(v, 0.3, stream) for k, v in data.items()}, "x"


def interaction(stream, x, z, noise):
    g = stream.integers(2, size=ROWS)
    data = {"y": x + g + SLOPE * x * g + noise, "x": hidden(x, 0.35, stream), "g": g}
    return bh.LM("y ~ x * g"), data, "x:g"


def logistic(stream, x, z, noise):
    y = (stream.random(ROWS) < expit(SLOPE * x + z)) * 1.0
    data = {"y": y, "x": hidden(x, expit(y + z - 1.2), stream), "z": z}
    return bh.GLM("y ~ x + z", family="binomial"), data, "x"


def mixed(stream, x, z, noise):
    g = np.arange(ROWS) // 6
    x = x + stream.normal(size=ROWS)[g]
    y = SLOPE * x + z + 1.5 * stream.normal(size=ROWS)[g] + noise
    return (
        bh.Lmer("y ~ x + z + (1 | g)"),
        {"y": y, "x": hidden(x, 0.35, stream), "z": z, "g": g},
        "x",
    )


def cox(stream, x, z, noise):
    time, end = stream.exponential(np.exp(-SLOPE * (x + z))), stream.exponential(2, ROWS)
    data = {"time": np.minimum(time, end), "status": time < end, "z": z}
    return (
        bh.Cox("Surv(time, status) ~ x + z"),
        data | {"x": hidden(x, expit(z - 0.7), stream)},
        "x",
    )


CASES = [linear, logarithm, skewed, binary, every_column, interaction, logistic, mixed, cox]


def estimate_and_cover(case, seed):
    stream = np.random.default_rng([seed, CASES.index(case)])
    x, other, noise = stream.normal(size=(3, ROWS))
    spec, data, term = case(stream, x, 0.6 * x + 0.8 * other, noise)
    table = bh.MultipleImputation(spec, seed=seed).fit(data).tidy(conf_int=True)
    row = table.filter(term=term).row(0, named=True)
    return row["estimate"], row["conf_low"] < SLOPE < row["conf_high"]


def main(repeats="1000", *names):
    for case in (case for case in CASES if case.__name__ in names or not names):
        found = [estimate_and_cover(case, seed) for seed in range(int(repeats))]
        estimate, coverage = np.mean(found, axis=0)
        print(f"{case.__name__:<14} mean estimate {estimate:.3f}, coverage {coverage:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
