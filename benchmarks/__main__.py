"""Race jobs against their rivals: `python -m benchmarks [JOB or PATTERN]...`."""

import argparse
import fnmatch
import sys

from benchmarks.harness import all_jobs, run_entrant


def race(name, job, only):
    """Print a line per entrant, and return whether all ran, agreed and met their targets."""
    print(f"{name}: {job.description}", flush=True)
    ours, passed = None, True
    for position, entrant in enumerate(job.entrants):
        if position and only and entrant not in only:
            continue
        timing = run_entrant(name, entrant)
        if isinstance(timing, str):
            print(f"  {entrant:<22} did not run: {timing}")
            if not position:
                return False
            # A rival that is not installed is no failure.
            passed &= timing.startswith("ModuleNotFoundError")
            continue
        line = f"  {entrant:<22} {timing.seconds:9.4g} s {timing.peak_megabytes:7.0f} MB"
        if position:
            ratio, (same, figures) = (
                timing.seconds / ours.seconds,
                job.agree(ours.answer, timing.answer),
            )
            line += f" {ratio:7.2f}x  {figures}{'' if same else '  ANSWERS DISAGREE'}"
            if target := job.targets.get(entrant):
                line += f"  target {target:g}x {'met' if ratio >= target else 'MISSED'}"
            passed &= bool(same) and ratio >= (target or 0)
        else:
            ours = timing
        print(line, flush=True)
    return passed


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", help="with none, list them")
parser.add_argument("--only", action="append", metavar="RIVAL", help="skip the other rivals")
arguments, jobs = parser.parse_args(), all_jobs()
if not arguments.jobs:
    print("\n".join(f"{name:<28} {job.description}" for name, job in jobs.items()))
chosen = [name for pattern in arguments.jobs for name in fnmatch.filter(jobs, pattern)]
if arguments.jobs and not chosen:
    parser.error("no such job")
outcomes = [race(name, jobs[name], arguments.only) for name in chosen]
sys.exit(not all(outcomes))
