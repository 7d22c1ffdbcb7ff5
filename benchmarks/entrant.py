"""One entrant's run of one job: `python -m benchmarks.entrant JOB ENTRANT OUTPUT`."""

import pickle
import sys
from pathlib import Path

from benchmarks.harness import Timing, all_jobs, measure

name, entrant, output = sys.argv[1:]
job = all_jobs()[name]
prepared = job.entrants[entrant](job.make_data())
timing = prepared if isinstance(prepared, Timing) else measure(prepared)
Path(output).write_bytes(pickle.dumps(timing))
