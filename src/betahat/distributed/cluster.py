"""The executor that sends tasks to a Dask cluster."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import distributed

from betahat.data.sources import Source
from betahat.distributed.payloads import Payload, digest, pack, unpack
from betahat.distributed.worker import Answer, installed_version, run_batch
from betahat.runtime.errors import BetahatError, warn
from betahat.runtime.threads import check_cancelled, row_ranges

# Enough batches to even out the load, and few enough that scheduling them costs little.
_BATCHES_PER_THREAD = 8
_MOST_TASKS_PER_BATCH = 64
# Anything smaller goes with each batch, which saves a round trip.
_LEAST_SCATTERED_BYTES = 10_000
_KEPT_TABLES = 4
_ATTEMPTS = 4
_POLL_SECONDS = 0.5
_SECONDS_WITHOUT_WORKERS = 30


class _LostError(Exception):
    """Every worker that held some of a batch's input has gone."""


class ClusterExecutor:
    """Dask reruns a dead worker's tasks. Data that died with it, this sends again."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._lock = threading.RLock()
        self._digests: WeakKeyDictionary[Source, str] = WeakKeyDictionary()
        # The tables that the workers hold, least recently used first.
        self._tables: dict[str, Any] = {}
        self._require_same_version()

    def __call__(
        self,
        work: Callable[[Any, Any], Any],
        shared: Any,
        tasks: Sequence[Any],
        deliver: Callable[[Any], object],
    ) -> None:
        if not tasks:
            return None
        sources: dict[str, Source] = {}
        # Bytes that were made for a digest, and may be about to be sent.
        contents: dict[str, bytes] = {}

        def refer(source: Source) -> str:
            if source not in self._digests:
                content = pack(source)
                self._digests[source] = key = digest(content)
                contents[key] = content
            sources[self._digests[source]] = source
            return self._digests[source]

        size = min(len(tasks) // (_BATCHES_PER_THREAD * self._threads()), _MOST_TASKS_PER_BATCH)
        job = pack((work, shared), refer)
        batches = deque(
            pack(tasks[start:stop], refer) for start, stop in row_ranges(len(tasks), size)
        )
        for attempt in range(_ATTEMPTS):
            try:
                tables = [self._table(key, source, contents) for key, source in sources.items()]
                return self._run(job, batches, sources, tables, deliver)
            except _LostError:
                self.forget_tables()
                # The scheduler may not know yet which workers have died.
                time.sleep(_POLL_SECONDS * attempt**2)
                self._threads()
        raise BetahatError(
            f"The Dask cluster lost its copy of the data {_ATTEMPTS} times. Its workers are dying, "
            "most likely for lack of memory; see their logs."
        )

    def forget_tables(self) -> None:
        with self._lock:
            self._tables.clear()

    def _run(
        self,
        job: bytes,
        batches: deque[bytes],
        sources: dict[str, Source],
        tables: list[Any],
        deliver: Callable[[Any], object],
    ) -> None:
        """Each batch leaves the queue once its results are delivered."""
        sent, digests, name = self._sent(job), " ".join(sources), uuid.uuid4().hex
        futures = deque(
            self._client.submit(
                run_batch, sent, batch, digests, *tables, key=("betahat-" + name, at)
            )
            for at, batch in enumerate(batches)
        )
        try:
            while futures:
                answer: Answer = unpack(self._awaited(futures[0]), sources)
                futures.popleft()
                batches.popleft()
                for message in answer.warnings:
                    warn(str(message), message.category)
                for result in answer.results:
                    deliver(result)
                if answer.error is not None:
                    raise answer.error
        finally:
            if futures and self._client.status == "running":
                with suppress(OSError):
                    self._client.cancel(list(futures))

    def _awaited(self, future: Any) -> bytes:
        seconds = _POLL_SECONDS
        while True:
            check_cancelled()
            try:
                return future.result(timeout=seconds)
            except TimeoutError:
                if future.status == "error" and isinstance(future.exception(), TimeoutError):
                    raise
                # The time also covers fetching the answer, which starts afresh at each try.
                seconds = 2 * seconds if future.status == "finished" else _POLL_SECONDS
                self._threads()
            except CancelledError:
                raise _LostError from None
            except distributed.KilledWorker as error:
                raise BetahatError(
                    "Several Dask workers died on the same task, most likely for lack of memory. "
                    "Each needs room for the whole table and one fit per thread."
                ) from error

    def _table(self, key: str, source: Source, contents: dict[str, bytes]) -> Any:
        with self._lock:
            held = self._tables.pop(key, None)
            if held is None or getattr(held, "status", "finished") != "finished":
                held = self._sent(contents.pop(key, b"") or pack(source))
            self._tables = dict([*self._tables.items(), (key, held)][-_KEPT_TABLES:])
            return held

    def _sent(self, content: bytes) -> Any:
        if len(content) < _LEAST_SCATTERED_BYTES:
            return Payload(content)
        try:
            return self._client.scatter(Payload(content), broadcast=True, hash=False)
        except (OSError, KeyError, CancelledError) as error:
            raise _LostError from error

    def _threads(self) -> int:
        """The cluster's threads. Waits a while for a worker, as one may be starting."""
        deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
        while not (count := sum(self._ask(self._client.nthreads).values())):
            if time.monotonic() > deadline:
                raise BetahatError(
                    f"The Dask scheduler has had no workers for {_SECONDS_WITHOUT_WORKERS} s. "
                    "Start some with `dask worker ADDRESS`, or scale the cluster up."
                )
            check_cancelled()
            time.sleep(0.1)
        return count

    def _ask(self, question: Callable[[], Any]) -> Any:
        gone = "The Dask client is closed, or has lost its scheduler."
        if self._client.status != "running":
            raise BetahatError(gone)
        try:
            return question()
        except (OSError, RuntimeError, CancelledError) as error:
            raise BetahatError(gone) from error

    def _require_same_version(self) -> None:
        own = installed_version()
        found = self._ask(lambda: self._client.run(installed_version, on_error="return"))
        for address, version in found.items():
            if version != own and not isinstance(version, OSError):
                has = f"betahat {version}" if isinstance(version, str) else "no working betahat"
                raise BetahatError(
                    f"The Dask worker at {address} has {has}. Install betahat {own} on every "
                    'worker, from its folder, with: pip install ".[dask]"'
                )
