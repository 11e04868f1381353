"""Real worker processes, and a real Dask cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import distributed
import loky
import pandas as pd
import psutil
import pytest
import threadpoolctl

import bayesreg as br
from bayesreg.batch.process import JobLostError
from bayesreg.batch.workers import open_local_pool
from tests.batch.faults import FaultyLikelihood

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="They send POSIX signals.")
STORE_COUNT = 40


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def start_module(tmp_path):
    """Return a function that starts a Python module in a new process group, killed after the test."""

    def kill_group(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def start_module(*arguments, cwd=tmp_path, stderr=subprocess.DEVNULL):
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, cwd=cwd, stderr=stderr, text=True, start_new_session=True)
        stack.enter_context(process)
        stack.callback(kill_group, process)
        return process

    with ExitStack() as stack:
        yield start_module


@pytest.fixture
def config(tmp_path, sales):
    sales([f"s{k}" for k in range(STORE_COUNT)]).to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "batch.yaml").write_text("data: sales.csv\noutput: out\nby: store\nmodels: {line: y ~ x}")
    return tmp_path / "batch.yaml"


def count_fits(config):
    return len(list(config.parent.glob("out/fits/*.nc")))


def assert_same_as_in_one_process(config):
    summary = config.parent / "out" / "summary.csv"
    actual = summary.read_bytes()
    br.run_batch(config, force=True)
    assert actual == summary.read_bytes()


def test_panic_crash_and_timeout_fail_only_their_own_jobs(batch):
    faulty = {
        fault: br.Model("y ~ x", likelihood=FaultyLikelihood(fault=fault))
        for fault in ("panic", "kill", "hang")
    }
    hang = faulty.pop("hang")
    batch |= {"by": None, "loo": False, "models": faulty | batch["models"]}
    status = br.run_batch(batch, workers=1).status
    assert status.status.tolist() == ["failed", "failed", "ok"]
    assert status.message[0] == "PanicException: index out of bounds"
    assert "died, twice (SIGKILL" in status.message[1]
    status = br.run_batch(
        batch | {"models": {"hang": hang, "line": "y ~ x"}, "timeout": 0.5}, workers=1
    ).status
    assert status.status.tolist() == ["failed", "ok"]
    assert "timed out" in status.message[0]


def test_worker_is_single_threaded_and_replaced_when_killed():
    with open_local_pool(1, None) as pool:
        first = pool.submit_job(os.getpid, None).result()
        assert pool.submit_job(os.getpid, None).result() == first
        pools = pool.submit_job(threadpoolctl.threadpool_info, None).result()
        assert {info["num_threads"] for info in pools} == {1}
        os.kill(first, signal.SIGKILL)
        second = psutil.Process(pool.submit_job(os.getpid, None).result())
        with pytest.raises(JobLostError, match="timed out"):
            pool.submit_job(partial(time.sleep, 600), 0.1).result()
        assert has_ended(second)


def test_a_worker_can_be_stopped_while_it_sends_a_result(start_module, tmp_path):
    script = """
import functools, threading, time
from bayesreg.batch.process import Worker

def run_jobs_forever(worker):
    while True:
        worker.run_job(functools.partial(bytes, 50_000_000), None)

if __name__ == "__main__":
    for pause in 0.05, 0.1, 0.15, 0.2:
        worker = Worker()
        worker.run_job(int, None)
        threading.Thread(target=run_jobs_forever, args=[worker], daemon=True).start()
        time.sleep(pause)
        worker.stop_process()
"""
    (tmp_path / "stopping.py").write_text(script)
    assert start_module("stopping").wait(120) == 0


def test_a_job_runs_again_if_its_worker_is_killed_halfway_through_sending_the_result(start_module, tmp_path):
    script = """
import os, pathlib, signal
from bayesreg.batch.workers import open_local_pool

def return_large_result():
    if not pathlib.Path("worker.pid").exists():
        os.kill(os.getppid(), signal.SIGSTOP)
        pathlib.Path("worker.pid").write_text(f"{os.getpid()}\\n")
    return bytes(5_000_000)

with open_local_pool(1, None) as pool:
    assert len(pool.submit_job(return_large_result, None).result()) == 5_000_000
"""
    (tmp_path / "paused.py").write_text(script)
    run, pid_file = start_module("paused"), tmp_path / "worker.pid"
    wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
    worker = psutil.Process(int(pid_file.read_text()))
    wait_until(lambda: worker.status() == psutil.STATUS_SLEEPING and not worker.cpu_percent(0.2))
    worker.kill()
    run.send_signal(signal.SIGCONT)
    assert run.wait(300) == 0


def test_a_timeout_ends_a_job_whose_worker_is_suspended_before_it_reads_the_job():
    with open_local_pool(1, None) as pool:
        worker = psutil.Process(pool.submit_job(os.getpid, None).result())
        worker.suspend()
        with pytest.raises(JobLostError, match="timed out"):
            pool.submit_job(partial(len, bytes(5_000_000)), 0.1).result()
        assert has_ended(worker)


@pytest.mark.parametrize(
    ("workers", "n_jobs", "requested", "cores"),
    [(8, 99, None, 1), (8, 2, None, 4), (1, 1, None, 1), (4, 99, 4, 2), (64, 99, None, 1)],
)
def test_busy_threads_never_exceed_the_cores(monkeypatch, workers, n_jobs, requested, cores):
    monkeypatch.setattr(loky, "cpu_count", lambda: 8)
    monkeypatch.setattr("bayesreg.batch.workers._PRESTARTED_WORKERS", 0)
    with open_local_pool(workers, requested) as pool:
        assert pool.allocate_cores(n_jobs, requested) == cores
        assert pool.count_workers() == min(workers, 8)


def test_run_resumes_after_sigint_and_sigkill(start_module, config, pool):
    run = start_module("bayesreg", "run", config, "--workers", 2, "--no-progress", stderr=subprocess.PIPE)
    wait_until(lambda: count_fits(config) >= 4)
    os.killpg(run.pid, signal.SIGINT)
    assert run.communicate()[1] == "Interrupted.\n"
    assert run.returncode == 130

    run, done_count = start_module("bayesreg", "run", config, "--workers", 1), count_fits(config)
    wait_until(lambda: count_fits(config) >= done_count + 2)
    children = psutil.Process(run.pid).children()
    run.kill()
    wait_until(lambda: all(map(has_ended, children)))

    done_count = count_fits(config)
    assert (
        br.run_batch(config).status.reused.sum() == done_count == STORE_COUNT - len(pool.tasks) < STORE_COUNT
    )
    assert_same_as_in_one_process(config)


def test_a_dask_cluster_survives_losing_a_worker(start_module, config, tmp_path_factory, pool):
    # The run's relative paths do not resolve from the cluster's working directory.
    cluster_directory = tmp_path_factory.mktemp("cluster")
    loopback_options = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
    scheduler_file = Path(cluster_directory, "scheduler.json")
    start_module(
        "dask",
        "scheduler",
        *loopback_options,
        "--port",
        0,
        "--scheduler-file",
        scheduler_file,
        cwd=cluster_directory,
    )
    wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("\n}"))
    address = json.loads(scheduler_file.read_text())["address"]
    start_worker = partial(
        start_module, "dask", "worker", address, *loopback_options, "--nthreads", 1, cwd=cluster_directory
    )

    first_worker = start_worker("--no-nanny")
    run = start_module("bayesreg", "run", config.name, "--scheduler", address)
    wait_until(lambda: count_fits(config) >= 3 or run.poll() is not None)
    first_worker.kill()
    assert 3 <= count_fits(config) < STORE_COUNT
    start_worker()
    assert run.wait(300) == 0
    assert pd.read_csv(config.parent / "out" / "status.csv").status.tolist() == ["ok"] * STORE_COUNT
    assert_same_as_in_one_process(config)


def test_tables_read_in_blocks_use_the_cluster(batch, sales, tmp_path):
    data = sales()
    data.to_parquet(tmp_path / "sales.parquet")
    formula = "y ~ scale(x) + store"
    batch |= {"by": None, "stream": True, "models": {"m": formula}}
    exact = br.exact(formula, data).summary()

    def assert_exact(summary):
        error = summary["mean"].to_numpy() - exact["mean"].to_numpy()
        assert (abs(error) < 4 * summary["mcse_mean"].to_numpy()).all()

    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback_options) as cluster,
        distributed.Client(cluster) as client,
    ):
        # Once persisted, the partitions exist only on the cluster.
        frame = dd.from_pandas(data, npartitions=3).persist()
        fit = br.fit(formula, frame, seed=1)
        assert fit.design.streamed.n_rows == len(data)
        assert_exact(fit.summary())
        for source in frame, tmp_path / "sales.parquet":
            with distributed.get_task_stream(client) as tasks:
                result = br.run_batch(batch | {"data": source}, scheduler=cluster.scheduler_address)
            assert result.ok, result.status.message[0]
            assert_exact(result.summary)
            assert sum(str(task["key"]).startswith("bayesreg-") for task in tasks.data) == 1
