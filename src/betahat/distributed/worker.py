"""What runs on a Dask worker."""

from typing import Any, NamedTuple

import distributed

import betahat
from betahat.distributed.payloads import Payload, pack, unpack
from betahat.runtime.errors import BetahatError, collect_warnings
from betahat.runtime.threads import serial_blas, set_threads, thread_count


class Answer(NamedTuple):
    """The results of a batch's tasks, as far as the first that failed."""

    results: list[Any]
    warnings: list[Any]
    error: BetahatError | None


def installed_version() -> str:
    return betahat.__version__


def run_batch(job: Payload, tasks: bytes, digests: str, *tables: Payload) -> bytes:
    _keep_to_workers_threads()
    sources = {key: table.open({}) for key, table in zip(digests.split(), tables, strict=True)}
    work, shared = job.open(sources)
    results, error = [], None
    with serial_blas, collect_warnings() as warnings:
        try:
            for task in unpack(tasks, sources):
                results.append(work(shared, task))
        except BetahatError as refusal:
            # The caller's mistake, and no failure of the worker to fill its log with.
            error = refusal
    known = {id(source): key for key, source in sources.items()}
    return pack(Answer(results, warnings, error), lambda source: known.get(id(source)))


def _keep_to_workers_threads() -> None:
    """Several workers may share a machine. One inside the caller's process keeps its budget."""
    worker = distributed.get_worker()
    if not worker.address.startswith("inproc:") and thread_count() != worker.state.nthreads:
        set_threads(worker.state.nthreads)
