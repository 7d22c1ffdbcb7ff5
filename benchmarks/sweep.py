"""Time every public call alone, to find what nobody tuned: `python -m benchmarks.sweep [NAME]...`.

A line for each function, and for each thing that its result can do, gives milliseconds on every
kind of table, and then how time and memory grow with ten times the rows.
"""

import argparse
import gc
import subprocess
import sys
import warnings
from dataclasses import replace

import betahat as bh
from benchmarks.harness import time_once
from benchmarks.subjects import SAVED, SUBJECTS, USUAL, Sample

# Each is the plain table, changed in one way.
KINDS = {
    "small": {"rows": 300},
    "small-pd": {"rows": 300, "held_as": "pandas"},
    "plain": {},
    "pandas": {"held_as": "pandas"},
    "csv": {"held_as": "csv"},
    "text": {"text": True},
    "levels": {"levels": 500},
    "missing": {"missing": 0.03},
    "ties": {"ties": True},
    "wide": {"rows": 300, "numbers": 1000},
    "x10": {"times": 10},
    "x10-pd": {"times": 10, "held_as": "pandas"},
    "x10-csv": {"times": 10, "held_as": "csv"},
}


def run(subject, sample, skipped):
    """Each call's `Timing`, or its error. A refusal is an answer too."""

    def attempt(call):
        try:
            return time_once(call)
        except bh.BetahatError as error:
            return error

    assert sample.file.exists() and len(sample.first_row)  # Made now, outside any timing.
    gc.collect()
    timings = {"": attempt(lambda: subject.call(sample))}
    result = getattr(timings[""], "answer", None)
    if hasattr(result, "summary"):
        calls = {name: f for name, f in USUAL.items() if hasattr(result, name) or name == "print"}
        for name, call in (calls | subject.then).items():
            if name not in skipped:
                timings[name] = attempt(lambda call=call: call(result, sample))
            if name == "save":
                timings["load"] = attempt(lambda: bh.load(SAVED))
    return timings


def run_command(command, sample):
    line = [sys.executable, "-m", "betahat", command[0], sample.file, *command[1:]]
    timing = time_once(lambda: subprocess.run(line, check=False, capture_output=True))
    return timing.answer.stderr if timing.answer.returncode else timing


def sweep(name, subject, kinds):
    columns = {}
    for kind in kinds:
        sample = Sample(**{"rows": subject.rows, "extra": subject.extra, **KINDS[kind]})
        skipped = () if kind in ("small", "plain", "x10") else ("plot", "report")
        if not columns or sample.held_as == "pandas":  # To compile and import.
            run(subject, replace(sample, rows=300, times=1), skipped)
        columns[kind] = run(subject, sample, skipped)
        if kind in ("small", "plain", "x10") and subject.command:
            columns[kind]["command"] = run_command(subject.command, sample)
    for call in dict.fromkeys(call for column in columns.values() for call in column):
        timings = {kind: column.get(call) for kind, column in columns.items()}
        label = f"  {call}" if call else name
        print(f"{label:<22}{''.join(map(cell, timings.values()))}{growth(timings)}", flush=True)


def cell(timing):
    text = "" if timing is None else "refused"
    return f"{1000 * timing.seconds:9.1f}" if hasattr(timing, "seconds") else f"{text:>9}"


def growth(timings):
    plain, large = timings.get("plain"), timings.get("x10")
    if not (hasattr(plain, "seconds") and hasattr(large, "seconds")):
        return ""
    memory = f"{plain.peak_megabytes:7.0f}{large.peak_megabytes:7.0f}"
    return f"{large.seconds / plain.seconds:8.1f}{memory}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(SUBJECTS)}")
parser.add_argument("--kind", action="append", choices=KINDS, help="skip the other tables")
arguments = parser.parse_args()
warnings.simplefilter("ignore", bh.BetahatWarning)
chosen = arguments.kind or list(KINDS)
print(f"{'':<22}{''.join(f'{kind:>9}' for kind in chosen)}  growth     MB x10 MB")
for name in arguments.names or SUBJECTS:
    sweep(name, SUBJECTS[name], chosen)
