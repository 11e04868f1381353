"""A program that compiles the kernels that every fit needs, and stores them in the disk cache."""

import gc
import os

import numpy as np

from bayesreg.convergence import summarise_chains
from bayesreg.sampling.callbacks import compile_callbacks
from bayesreg.sampling.density import evaluate_rows

if __name__ == "__main__":
    gc.disable()
    evaluate_rows(np.zeros(2, dtype=np.int64), np.zeros((0, 1)), np.zeros(0), np.zeros((0, 1)), np.zeros(0))
    compile_callbacks()
    summarise_chains(np.arange(16.0).reshape(2, 8))
    os._exit(0)  # the parent process is waiting, and finalising the compiler's objects is slow
