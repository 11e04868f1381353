"""Model ranking from leave-one-out scores that were computed in different processes and runs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.comparison import build_comparison_table
from bayesreg.analysis.pairing import Observations, align_observations, choose_conditioning
from bayesreg.errors import InputError
from bayesreg.results.ranking import Loo

type LooRecords = Mapping[str, Mapping[str, Any]]  # by model

_ARRAYS = ("y", "log_jacobian", "weights", "units", "censoring")
_JSON_FIELDS = ("label", "discrete", "conditionings", "grouped")


def serialize_loo(loo: Loo, positions: np.ndarray) -> dict[str, Any]:
    """Return `loo` as JSON data. Rows are identified by their `positions` in the group, not the table."""
    fields = vars(loo.observed)
    arrays = {name: fields[name].tolist() for name in _ARRAYS if fields[name] is not None}
    return {
        "observed": {name: fields[name] for name in _JSON_FIELDS} | arrays | {"index": positions.tolist()},
        **_serialize_scores(loo),
        "alternatives": {
            conditioning: _serialize_scores(loo.select_conditioning(conditioning))
            for conditioning in loo.observed.conditionings[1:]
        },
    }


def _serialize_scores(loo: Loo) -> dict[str, Any]:
    return {"pointwise": (loo.elpd_i.to_numpy() + loo.observed.log_jacobian).tolist(), "n_bad_k": loo.n_bad_k}


def rank_models(records: LooRecords) -> Iterator[pd.DataFrame]:
    """Yield a table indexed by model, best first, for each set of models that `compare` accepts."""
    for peers in _partition_models(records):
        if len(peers) > 1:
            conditioning = choose_conditioning(peers)
            scores = {
                name: records[name].get("alternatives", {}).get(conditioning, records[name]) for name in peers
            }
            pointwise = {name: np.array(score["pointwise"]) for name, score in scores.items()}
            table = build_comparison_table(pointwise, next(iter(peers.values())))
            yield table.assign(n_bad_k=[scores[name]["n_bad_k"] for name in table.index], best=table.index[0])


def describe_unranked(records: LooRecords) -> dict[str, str]:
    """Return, for each model that `rank_models` omits, the error message that `compare` would give."""
    partition, reasons = _partition_models(records), {}
    for peers in partition:
        if len(peers) == 1:
            # The set with the same response, if there is one, gives the most specific reason.
            ((name, observed),) = peers.items()
            others = [other for other in partition if other is not peers]
            others.sort(key=lambda other: not np.array_equal(next(iter(other.values())).y, observed.y))
            mismatch = next(filter(None, (_find_mismatch(other | peers) for other in others)), None)
            reasons[name] = mismatch or "No other model has a score."
    return reasons


def _partition_models(records: LooRecords) -> list[dict[str, Observations]]:
    partition: list[dict[str, Observations]] = []
    for name, record in records.items():
        observed = {name: _load_observations(record["observed"])}
        if peers := next((peers for peers in partition if not _find_mismatch(peers | observed)), None):
            peers |= observed
        else:
            partition.append(observed)
    return partition


def _load_observations(fields: Mapping[str, Any]) -> Observations:
    stored: dict[str, Any] = {name: fields[name] for name in _JSON_FIELDS if name in fields}
    stored |= {name: np.array(fields[name]) for name in _ARRAYS if name in fields}
    positions = np.array(fields["index"])
    return Observations(**stored, index=pd.Index(positions), columns={"position": positions})


def _find_mismatch(observed: Mapping[str, Observations]) -> str | None:
    try:
        align_observations(observed)
    except InputError as error:
        return str(error)
    return None
