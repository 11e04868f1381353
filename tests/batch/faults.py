"""A likelihood that fails inside a worker. It defines no `kind`, so it is not registered."""

import multiprocessing
import os
import signal
import time

from bayesreg import likelihoods


class PanicException(BaseException):
    """Like a panic in Rust code, it does not derive from `Exception`."""


class FaultyLikelihood(likelihoods.Normal):
    fault: str

    def initialize_mu(self, y, trials):
        if multiprocessing.current_process().name.startswith("Loky"):
            if self.fault == "panic":
                raise PanicException("index out of bounds")
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600)
        return y
