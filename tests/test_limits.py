"""Input past a stated limit is refused before it takes much memory."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource, warnings
import numpy as np, polars as pl
import betahat as bh

warnings.simplefilter("ignore")
stream, rows = np.random.default_rng(0), 200_000
tall = pl.DataFrame(
    {name: stream.normal(size=rows) for name in "xy"}
    | {name: stream.integers(count, size=rows).astype(str)
       for name, count in {"g": 50_000, "h": 900, "k": 900}.items()}
)
wide = {f"x{j}": stream.normal(size=9) for j in range(600)}
calls = [
    lambda: bh.lm("x0 ~ " + "x1 + " * 500_000 + "x2", wide),
    lambda: bh.lm("x0 ~ " + "-" * 100_000 + "x1", wide),
    lambda: bh.lm("x0 ~ .^3", wide),
    lambda: bh.lm("x0 ~ poly(x1, 1e9)", wide),
    lambda: bh.lm("y ~ g", tall).vcov,
    lambda: bh.lm("y ~ g:h", tall),
    lambda: bh.lm("y ~ h:k", tall[:9000]),
    lambda: bh.lm("y ~ ordered(g)", tall),
    lambda: bh.model_matrix("~ g", tall),
    lambda: bh.null("g ~ x", tall).predict(),
    lambda: bh.multinom("g ~ x", tall),
    lambda: bh.forest("g ~ x", tall),
    lambda: bh.tree("g ~ x", tall),
    lambda: bh.boost("g ~ x", tall),
    lambda: bh.glmnet("g ~ x", tall),
    lambda: bh.svm("g ~ x", tall),
    lambda: bh.perceptron("g ~ x", tall),
    lambda: bh.knn("g ~ x", tall).predict(),
    lambda: bh.crosstab(tall.with_columns(j=tall["g"].reverse()), "g", "j"),
    lambda: bh.confusion(tall["g"], tall["g"].reverse()),
    lambda: bh.dist(np.zeros((3_000_000, 2))),
    lambda: bh.hclust(np.zeros((3_000_000, 2))),
]
for number, call in enumerate(calls):
    try:
        call()
    except bh.BetahatError as error:
        assert any(word in str(error) for word in ("limit", "1,000", "memory")), error
    else:
        raise AssertionError(f"call {number} was not refused")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""
CAP = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))"


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_refused_under_a_memory_cap():
    done = subprocess.run([sys.executable, "-c", CAP + SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1500
