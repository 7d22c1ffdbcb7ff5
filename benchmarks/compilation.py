"""Time first calls after installing: `python -m benchmarks.compilation [NAME]...`.

Each function runs on a small table, and predicts if it can, in a process with an empty cache and
then in a second process. The seconds include the function's own imports.
"""

import os
import subprocess
import sys
import tempfile

from benchmarks.subjects import SUBJECTS

FIRST_CALL = """
import sys, time, warnings
from numba.core import event
from benchmarks.subjects import SUBJECTS, Sample
warnings.simplefilter("ignore")
sample = Sample(rows=300)
sample.data
with event.install_recorder("numba:compile") as compiled:
    started = time.perf_counter()
    result = SUBJECTS[sys.argv[1]].call(sample)
    if hasattr(result, "predict"):
        result.predict(sample.data)
print(f"{time.perf_counter() - started:8.2f} {len(compiled.buffer) // 2:9}", end="")
"""

print(f"{'':<18}{'first s':>8} {'compiled':>9}{'second s':>9} {'compiled':>9}")
for name in sys.argv[1:] or SUBJECTS:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_CALL, name]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        runs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    print(f"{name:<18}{' '.join(runs)}", flush=True)
