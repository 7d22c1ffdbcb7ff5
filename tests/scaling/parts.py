"""A table whose files differ in every way that could mislead a fit made from one of them."""

import numpy as np
import polars as pl

SIZES = ["small", "medium", "large", "unused"]


def make_rows(count=1500):
    stream = np.random.default_rng(0)
    x = np.sort(stream.gamma(2, size=count))
    z = stream.normal(size=count)
    tree = stream.choice(["oak", "Fir"], count).astype(object)
    # Only the last file holds the level that sorts first.
    tree[-40:] = "ash"
    signal = 0.3 * x - 0.5 * z + 0.4 * (tree == "oak")
    trials = stream.integers(0, 6, count)
    wins = stream.binomial(trials, 1 / (1 + np.exp(-signal)))
    frame = pl.DataFrame(
        {
            "x": x,
            "z": z,
            "tree": tree.tolist(),
            "size": pl.Series(stream.choice(SIZES[:3], count), dtype=pl.Enum(SIZES)),
            "flag": x > 3,
            "batch": 12 - np.arange(count) // 150,
            "clock": 1.7e9 + x * 100,
            "w": stream.integers(0, 4, count),
            "y": signal + stream.normal(size=count),
            "n": stream.poisson(np.exp(signal / 2)),
            "hit": (signal + stream.logistic(size=count) > 0).astype(int),
            "kind": 10 * np.digitize(signal + stream.normal(size=count), [0, 1.5]),
            "wins": wins,
            "losses": trials - wins,
        }
    )
    return frame.with_columns(
        frame["z"].clone().scatter([3, 700, 701], None),
        frame["tree"].clone().scatter([701, 900], None),
        answer=pl.when(pl.col("hit") == 1).then(pl.lit("yes")).otherwise(pl.lit("no")),
    )


ROWS = make_rows()


def write_parts(folder, rows=ROWS, bounds=(0, 0, 2, 450, 1100, None)):
    """Returns the glob. The first file is empty."""
    for number in range(len(bounds) - 1):
        rows[bounds[number] : bounds[number + 1]].write_parquet(folder / f"part-{number}.parquet")
    return str(folder / "*.parquet")
