import pickle
from concurrent.futures import Future
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest


class InlinePool:
    """A pool that runs each job synchronously in this process, to avoid starting a worker per test."""

    shares_files = True

    def __init__(self):
        self.tasks = []

    def count_workers(self):
        return 1

    def allocate_cores(self, n_jobs, requested):
        return 1

    def submit_job(self, job, timeout):
        self.tasks.append(job)
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(job))())
        return future


@pytest.fixture
def pool(monkeypatch):
    pool = InlinePool()
    monkeypatch.setattr("bayesreg.batch.workers.open_local_pool", lambda *_: nullcontext(pool))
    return pool


@pytest.fixture
def sales():
    """Return a factory of tables in which the slope of x is 1 in the first store, 2 in the second, etc."""

    def simulate_sales(stores=("a", "b", "c"), n=30):
        rng = np.random.default_rng(0)
        x, slope = rng.normal(size=n * len(stores)), np.repeat(np.arange(len(stores)) + 1, n)
        y = slope * x + rng.normal(0, 0.3, len(x))
        return pd.DataFrame({"store": np.repeat(stores, n), "x": x.round(4), "y": y.round(4)})

    return simulate_sales


@pytest.fixture
def batch(tmp_path, sales):
    return {"data": sales(), "output": tmp_path / "out", "by": "store", "models": {"line": "y ~ x"}}
