"""Renew the races of docs/benchmarks.md, with AVX2 alone: `python -m benchmarks.publish [JOB]...`.

The page is the list of what is published. Each row under `HEADER` names a job and the rivals to
race it against, and is rewritten as soon as its race ends.
"""

import argparse
import fnmatch
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import all_jobs, race

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = "| Job | What | Seconds | MB | Rival | Ratio | Target |"


def published_rows(lines):
    """For each row of the tables of races: its position, job, description and rivals."""
    in_table = False
    for position, line in enumerate(lines):
        in_table = line == HEADER or (in_table and line.startswith("|"))
        if in_table and line.startswith("| `"):
            name, what, _, _, rivals, *_ = (cell.strip() for cell in line.split("|")[1:])
            yield position, name.strip("`"), what, rivals.split("; ") if rivals else []


def figure(value, digits):
    if value is None:
        return "-"
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def row(name, what, rivals, result, targets):
    cells = [
        f"`{name}`",
        what,
        figure(result.ours and result.ours.seconds, 2),
        f"{result.ours.peak_megabytes:.0f}" if result.ours else "-",
        "; ".join(rivals),
        "; ".join(ratio(result.ratios.get(rival), targets.get(rival, 0)) for rival in rivals),
        "; ".join(figure(targets.get(rival), 2) for rival in rivals),
    ]
    return f"| {' | '.join(cells)} |"


def ratio(value, target):
    """A miss is bold, and has a further digit, so that it does not round up to its target."""
    is_miss = value is not None and value < target
    return f"**{figure(value, 2 + (value >= 1))}**" if is_miss else figure(value, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="JOB", default=["*"], help="or a pattern")
    patterns, jobs, passed = parser.parse_args().patterns, all_jobs(), True
    lines = PAGE.read_text(encoding="utf-8").split("\n")
    for position, name, what, rivals in published_rows(lines):
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            result = race(name, jobs[name], rivals, avx2=True)
            passed &= result.passed
            lines[position] = row(name, what, rivals, result, jobs[name].targets)
            PAGE.write_text("\n".join(lines), encoding="utf-8")
    sys.exit(not passed)
