import pickle

import pandas as pd
import pytest

import bayesreg as br

DATA = br.datasets.load("stackloss")


@pytest.mark.parametrize(
    "solve",
    [
        lambda: br.exact("stackloss ~ airflow", DATA),
        lambda: br.exact("log(stackloss) ~ airflow", DATA, prior="ridge"),
        lambda: br.exact("stackloss ~ .", DATA, prior="spike_slab"),
        lambda: br.empirical_bayes("stackloss ~ .", DATA),
    ],
    ids=["normal", "ridge", "spike_slab", "empirical_bayes"],
)
def test_an_exact_posterior_can_be_pickled_after_use(solve):
    exact = solve()
    text, predictions, _ = repr(exact), exact.predict(DATA[:2]), exact.idata
    restored = pickle.loads(pickle.dumps(exact))
    assert repr(restored) == text
    pd.testing.assert_frame_equal(restored.predict(DATA[:2]), predictions)
    for name in exact.summary().index:
        assert restored.probability(name, low=0.5) == exact.probability(name, low=0.5)
