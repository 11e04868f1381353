import numpy as np

import bayesreg as br
from bayesreg.records import TaggedRecord


def test_term_class_reaches_a_worker_process(batch, monkeypatch):
    monkeypatch.setattr(TaggedRecord, "_registered", list(TaggedRecord._registered))

    class Multiple(br.terms.Term):  # a worker cannot import a local class
        kind = "multiple"
        factor: float = 2

        def build_basis(self, x, state):
            return self.factor * x

    summary = br.run_batch(batch | {"models": {"m": "y ~ multiple(x)"}}).summary
    slopes = summary[summary.parameter == "multiple(x)"]
    np.testing.assert_array_less(abs(slopes["mean"] - [0.5, 1, 1.5]), 4 * slopes["sd"])
