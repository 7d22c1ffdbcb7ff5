"""The speed-up from one Dask worker to two, and the bytes moved: `python -m benchmarks.cluster`.

Each worker is a process with one thread, for polars too. Bytes are those of the payloads that the
caller sends, each of which reaches every worker, and of the answers that come back. With
`--no-trim`, workers keep freed memory, which by default Dask makes them return at once.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import dask
from distributed import Client, LocalCluster

import betahat as bh
from benchmarks.jobs.linear import mixed_table
from benchmarks.larger_than_memory import write_files
from betahat.distributed.cluster import ClusterExecutor
from betahat.runtime.executor import use_executor


class CountingExecutor(ClusterExecutor):
    sent = received = 0

    def _sent(self, content):
        self.sent += len(content)
        return super()._sent(content)

    def _awaited(self, future):
        answer = super()._awaited(future)
        self.received += len(answer)
        return answer


def jobs(table, glob):
    # The folds of a logit share their work, and so make one task.
    probit = bh.GLM("y ~ .", family="binomial", link="probit")
    return {
        "10 folds of a probit": lambda: bh.cv(probit, table).scores,
        "20 resamples of it": lambda: bh.bootstrap(probit, table, 20, 0).tidy().rows(),
        "forest of 200 trees": lambda: bh.forest("y ~ .", table, trees=200).oob_error,
        "lm on the files": lambda: bh.lm("y ~ x + z + region", glob).coef,
    }


def timed_on(workers, warm_ups, work):
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=logging.ERROR,
        env={"POLARS_MAX_THREADS": "1"},
    )
    results = {}
    with cluster, Client(cluster) as client:
        with bh.use(client):
            for call in warm_ups.values():
                call()
        for name, call in work.items():
            executor, started = CountingExecutor(client), time.perf_counter()
            with use_executor(executor):
                answer = call()
            results[name] = time.perf_counter() - started, answer, executor
    return results


def main():
    if "--no-trim" in sys.argv:
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    table = mixed_table(100_000, binary=True)
    with tempfile.TemporaryDirectory() as folder:
        glob = write_files(folder, 20)
        on_disk = sum(file.stat().st_size for file in Path(folder).iterdir())
        print(f"table {table.estimated_size() / 1e6:.1f} MB; 20 files, {on_disk / 1e6:.0f} MB")
        warm_ups, work = jobs(table[:3000], f"{folder}/part-000[0-3].parquet"), jobs(table, glob)
        one, two = (timed_on(workers, warm_ups, work) for workers in (1, 2))
        for name, call in work.items():
            started = time.perf_counter()
            expected, local = call(), time.perf_counter() - started
            (slow, first, _), (quick, second, moved) = one[name], two[name]
            print(
                f"{name:<20} 1 worker {slow:5.2f} s  2 workers {quick:5.2f} s  "
                f"{slow / quick:.2f}x  threads {local:5.2f} s  sent {moved.sent / 1e6:7.3f} MB  "
                f"received {moved.received / 1e6:7.3f} MB  "
                f"{'same' if first == second == expected else 'ANSWERS DISAGREE'}"
            )


if __name__ == "__main__":
    main()
