"""Race jobs against their rivals: `python -m benchmarks [JOB or PATTERN]...`."""

import argparse
import fnmatch
import sys

from benchmarks.harness import all_jobs, race

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", help="with none, list them")
parser.add_argument("--only", action="append", metavar="RIVAL", help="skip the other rivals")
parser.add_argument("--avx2", action="store_true", help="use no later instructions than AVX2")
arguments, jobs = parser.parse_args(), all_jobs()
if not arguments.jobs:
    print("\n".join(f"{name:<28} {job.description}" for name, job in jobs.items()))
chosen = [name for pattern in arguments.jobs for name in fnmatch.filter(jobs, pattern)]
if arguments.jobs and not chosen:
    parser.error("no such job")
passed = True
for name in chosen:
    _, *rivals = jobs[name].entrants
    wanted = [rival for rival in rivals if not arguments.only or rival in arguments.only]
    passed &= race(name, jobs[name], wanted, arguments.avx2).passed
sys.exit(not passed)
