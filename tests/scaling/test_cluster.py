"""A real Dask cluster of two processes gives the results that threads give."""

import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import dask
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from scaling.parts import ROWS, write_parts
from support import run_cli

import betahat as bh
from betahat.data.table import as_table
from betahat.distributed import cluster as cluster_module
from betahat.runtime.errors import warn
from betahat.runtime.executor import run_tasks

LOGIT = bh.GLM("answer ~ x + z + tree", family="binomial")
# It has no shortcut for folds or groups, which would stay in one process.
REFITTED = bh.Multinom("answer ~ x + z + tree")


# Long enough that no machine is too slow, or too busy, to pass.
PATIENCE = 900


@pytest.fixture(scope="module", autouse=True)
def patience():
    waits = ["comm.timeouts.connect", "comm.timeouts.tcp", "scheduler.worker-ttl"]
    with (
        dask.config.set({f"distributed.{wait}": f"{PATIENCE}s" for wait in waits}),
        mock.patch.object(cluster_module, "_SECONDS_WITHOUT_WORKERS", PATIENCE),
        # Dask leaves its workers' settings in the environment.
        mock.patch.dict(os.environ),
    ):
        yield


@contextmanager
def local_cluster(workers):
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    try:
        yield cluster
    finally:
        # Dask allows a worker five seconds to leave, then kills it and raises this.
        with suppress(TimeoutError):
            cluster.close()


@contextmanager
def two_workers():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="module")
def client():
    with two_workers() as client:
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"))


def tasks_run(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def traffic(client, monkeypatch):
    """A list that gathers the size of each parcel sent, and one for each answer."""
    sent, received = [], []
    send, wait = cluster_module.ClusterExecutor._sent, cluster_module.ClusterExecutor._awaited

    def counted_send(self, content):
        sent.append(len(content))
        return send(self, content)

    def counted_wait(self, future):
        received.append(len(answer := wait(self, future)))
        return answer

    monkeypatch.setattr(cluster_module.ClusterExecutor, "_sent", counted_send)
    monkeypatch.setattr(cluster_module.ClusterExecutor, "_awaited", counted_wait)
    return sent, received


JOBS = {
    "folds": lambda files: bh.cv(REFITTED, ROWS.to_pandas(), seed=3).predictions,
    "tuning": lambda files: (
        bh.Tuned(LOGIT, {"link": ["logit", "probit"]}, folds=3).fit(ROWS).predict()
    ),
    "compare": lambda files: (
        bh.compare({"logit": LOGIT, "null": bh.Null("answer ~ 1")}, ROWS, folds=3)
        .table.select("log_loss", "brier")
        .to_numpy()
    ),
    "stack": lambda files: (
        bh.Conformal(bh.Stack({"a": REFITTED, "b": bh.Calibrated(LOGIT, folds=2)}, 2), 2)
        .fit(ROWS)
        .conformal.scores
    ),
    "shap of trees": lambda files: bh.shap(bh.boost("y ~ x + tree", ROWS, rounds=3)).matrix,
    "sampled shap": lambda files: bh.shap(bh.knn("answer ~ x + z", ROWS), ROWS[:5]).matrix,
    "importance": lambda files: REFITTED.fit(ROWS).importance()["importance"].to_numpy(),
    "dependence": lambda files: REFITTED.fit(ROWS).partial_dependence(["x", "z"]).to_numpy(),
    "given shares": lambda files: bh.Stack({"a": LOGIT}, shares={"a": 1}).fit(ROWS).predict(),
    "own metric": lambda files: (
        bh.cv(
            bh.Tuned(LOGIT, {"link": ["logit", "probit"]}, metric=lambda y, p: abs(y - p).mean()),
            ROWS,
            folds=2,
        ).predictions
    ),
    "own statistic": lambda files: bh.bootstrap(
        lambda rows: rows["x"].median(), ROWS, 8
    ).replicates.to_numpy(),
    "groups": lambda files: bh.fit_by(REFITTED, ROWS, by="size").predict(),
    "bootstrap": lambda files: bh.bootstrap(LOGIT, ROWS, 12, 1).tidy()["std_error"].to_numpy(),
    "boosting": lambda files: (
        bh.cv(bh.Boost("y ~ x + z", rounds=3, family="quantile"), ROWS, folds=2).predictions
    ),
    "constrained boosting": lambda files: (
        bh.cv(
            bh.Boost("answer ~ x + z", rounds=3, monotone={"x": 1}, class_weights="balanced"),
            ROWS,
            folds=2,
        ).predictions
    ),
    "forest": lambda files: bh.forest("y ~ x + z + tree", ROWS, trees=16, seed=5).oob_predictions,
    "lm on files": lambda files: bh.lm("y ~ poly(x, 2) + ns(z, 3) + tree", files).vcov,
    "glm on files": lambda files: LOGIT.fit(files).vcov,
    "gam on files": lambda files: (
        bh.gam("n ~ s(x) + te(z, y) + tree", files, family="poisson").vcov
    ),
    "glmnet on files": lambda files: bh.glmnet("y ~ x + z + tree", files).predict(ROWS),
    "pca on files": lambda files: bh.pca(files, ["x", "z", "y"]).loadings,
    "predict on files": lambda files: LOGIT.fit(ROWS).predict(files),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_same_bits_as_on_threads(job, client, files):
    expected, before = job(files), tasks_run(client)
    with bh.use(client):
        np.testing.assert_array_equal(job(files), expected)
    assert sum(tasks_run(client).values()) > sum(before.values())


def test_the_table_travels_once_and_never_back(client, monkeypatch):
    ballast = np.random.default_rng(0).normal(size=(ROWS.height, 200))
    rows = ROWS.hstack(pl.DataFrame(ballast))
    sent, received = traffic(client, monkeypatch)
    with bh.use(client):
        bh.cv(REFITTED, rows)
        bh.bootstrap(LOGIT, rows, 8, 0)
        fits = bh.fit_by(REFITTED, rows, by="size")
    assert ballast.nbytes < sum(sent) < 1.2 * ballast.nbytes
    assert sum(received) < 0.2 * ballast.nbytes
    assert fits.augment().equals(bh.fit_by(REFITTED, rows, by="size").augment())


def test_only_small_matrices_travel_from_files(client, tmp_path, monkeypatch):
    pattern = write_parts(tmp_path, pl.concat([ROWS] * 100), (0, 70_000, None))
    sent, received = traffic(client, monkeypatch)
    with bh.use(client):
        assert bh.lm("y ~ x + z + tree", pattern).nobs == 149_600
    assert sum(sent) + sum(received) < 25_000


def test_errors_and_warnings_reach_the_caller(client, tmp_path):
    def complain(shared, task):
        warn(f"task {task}", bh.ConvergenceWarning)
        if task >= shared:
            raise bh.DataError(f"failed at {task}")

    pattern = write_parts(tmp_path, ROWS.with_columns(ROWS["x"].clone().scatter(500, np.inf)))
    with bh.use(client):
        with (
            pytest.warns(bh.ConvergenceWarning) as warned,
            pytest.raises(bh.DataError, match="at 2"),
        ):
            run_tasks(complain, 2, range(40), "")
        assert [str(warning.message) for warning in warned] == ["task 0", "task 1", "task 2"]
        with pytest.raises(ZeroDivisionError):
            run_tasks(divmod, 1, [1, 0], "")
        with pytest.raises(bh.DataError, match=r"part-3\.parquet': 'x' is infinite in row 51"):
            bh.lm("y ~ x", pattern)


def test_an_address_connects_for_the_block_alone(client, files):
    def where(shared, task):
        return os.getpid()

    with bh.use(client.scheduler.address) as own:
        assert os.getpid() not in run_tasks(where, None, range(4), "")
    assert own.status == "closed"
    assert run_tasks(where, None, [0], "") == [os.getpid()]
    done = run_cli("fit", files, "y ~ x + tree", "--scheduler", client.scheduler.address)
    assert done.stdout.strip() == str(bh.lm("y ~ x + tree", files).summary()).strip(), done.stderr


@pytest.mark.parametrize("everyone", [False, True], ids=["one worker", "every worker"])
def test_workers_killed_in_mid_run(everyone, tmp_path):
    """A task does the killing, once, so that the run cannot be over by then."""

    def fit(table, seed):
        return LOGIT.fit(table.take(np.random.default_rng(seed).permutation(1500)[:999])).coef

    def fit_or_die(table, seed):
        if seed == 20 and not mark.exists():
            mark.touch()
            for process in [*(set(others) - {os.getpid()}), os.getpid()]:
                os.kill(process, signal.SIGKILL)
        return fit(table, seed)

    table, mark = as_table(ROWS), tmp_path / "killed"
    with two_workers() as client, bh.use(client):
        others = list(client.run(os.getpid).values()) if everyone else []
        results = run_tasks(fit_or_die, table, range(32), "")
    assert mark.exists()
    assert results == run_tasks(fit, table, range(32), "")


def test_an_answer_that_is_slow_to_fetch_arrives(client):
    waits = []

    def result(timeout):
        waits.append(timeout)
        assert len(waits) < 10
        if timeout < 3:
            raise TimeoutError
        return b"answer"

    future = SimpleNamespace(status="finished", result=result)
    assert cluster_module.ClusterExecutor(client)._awaited(future) == b"answer"


def test_a_cluster_without_workers_or_closed(monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_WITHOUT_WORKERS", 0.2)
    with local_cluster(0) as cluster, bh.use(cluster) as client:
        with pytest.raises(bh.BetahatError, match="no workers"):
            run_tasks(divmod, 1, [1], "")
        client.close()
        with pytest.raises(bh.BetahatError, match="closed"):
            run_tasks(divmod, 1, [1], "")


def test_a_worker_with_another_version(client, monkeypatch):
    monkeypatch.setattr(bh, "__version__", "99")
    with (
        pytest.raises(bh.BetahatError, match=r"Install betahat 99 on every worker"),
        bh.use(client),
    ):
        pass


def test_an_unreachable_scheduler():
    # Bound and not listening, so that the port is closed and stays ours.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(bh.BetahatError, match=f"Cannot reach .*{address}"), bh.use(address):
            pass


@pytest.mark.parametrize("target", [None, 8786, ""])
def test_what_is_no_client(target):
    with pytest.raises(bh.OptionError, match="Dask client"), bh.use(target):
        pass


def test_missing_extras_name_the_install_command():
    script = """
import importlib, sys
sys.modules["distributed"] = sys.modules["sklearn"] = None
import betahat as bh
for name in bh.__all__:
    getattr(bh, name)
for call in (bh.use("anywhere").__enter__, lambda: importlib.import_module("betahat.sklearn")):
    try:
        call()
    except bh.BetahatError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[dask]"' in done.stdout, done.stderr
    assert 'pip install ".[sklearn]"' in done.stdout
