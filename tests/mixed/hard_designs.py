"""Small, unbalanced designs with variances at or near the boundary.

Run as a script, it writes them to a JSON file for `oracle/mixed_hard.R`.
"""

import json
import sys
from pathlib import Path

import numpy as np

LINEAR, GENERALISED = 360, 120
TERMS = (
    "(1 | a)",
    "(x | a)",
    "(x || a)",
    "(1 | a) + (1 | b)",
    "(1 | a/b)",
    "(0 + f | a)",
    "(x + z | a)",
    "(x | a) + (1 | b)",
    "(x | a) + (z | b)",
)


def hard_design(seed):
    """The formula, the family and the columns. The legacy generator's stream never changes."""
    stream = np.random.RandomState(seed)
    groups, others = stream.choice([3, 4, 5, 8, 15, 30]), stream.choice([2, 3, 6])
    a = np.repeat(np.arange(groups), stream.geometric(0.3, groups))
    extra = stream.choice(groups, 2 * groups + 16, p=stream.dirichlet(np.full(groups, 0.5)))
    a = np.append(a, extra)
    rows = len(a)
    b, f = stream.permutation(np.arange(rows) % others), stream.permutation(np.arange(rows) % 3)
    x, z = stream.normal(size=(2, rows))
    sd = stream.choice([0, 0.05, 0.3, 1, 3 if seed >= LINEAR else 30], 4)
    first, second = stream.normal(size=(2, groups))
    correlation = stream.choice([-1, -0.95, 0, 0.5, 1])
    slopes = correlation * first + np.sqrt(1 - correlation**2) * second
    eta = 0.5 * x + sd[0] * first[a] + sd[1] * slopes[a] * x + sd[2] * stream.normal(size=others)[b]
    eta += sd[3] * stream.normal(size=(groups, 3))[a, f] / 4
    family = "gaussian" if seed < LINEAR else ("binomial", "poisson")[seed % 2]
    if family == "gaussian":
        y = eta + stream.standard_t(4, rows)
    elif family == "binomial":
        y = stream.binomial(1, 1 / (1 + np.exp(-eta.clip(-2.5, 2.5))))
    else:
        y = stream.poisson(np.exp(1 + eta.clip(-3, 4)))
    x = (x + stream.choice([0, 0, 5])) * stream.choice([1, 1, 0.01, 100])
    columns = {"y": y, "x": x, "z": z, "a": a, "b": b, "f": np.array(list("pqr"))[f]}
    return f"y ~ x + {TERMS[seed % len(TERMS)]}", family, columns


if __name__ == "__main__":
    designs = [
        {"formula": formula, "family": family, "data": {k: v.tolist() for k, v in data.items()}}
        for formula, family, data in map(hard_design, range(LINEAR + GENERALISED))
    ]
    Path(sys.argv[1]).write_text(json.dumps(designs))
