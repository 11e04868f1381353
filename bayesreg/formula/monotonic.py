"""The term `mo`: a monotonic effect of an ordered factor."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.errors import InputError, join_names
from bayesreg.formula.term import State, Term
from bayesreg.io.values.labels import BIN, sort_labels, to_label
from bayesreg.priors import Monotonic

_MIN_LEVELS = 3


class MonotonicEffect(Term):
    """The indicators that a row is at or above each level but the lowest: (rows, levels - 1).

    Their coefficients are the steps between adjacent levels, to which the `Monotonic` prior gives one sign.
    `levels` lists the levels from the lowest, for a column that has no order of its own.
    """

    kind: ClassVar[str] = "mo"
    reads_factors: ClassVar[bool] = True

    levels: tuple[str | bool | float, ...] | None = None

    def needs_rows(self) -> bool:
        return True

    def learn_columns(self, columns: Sequence[tuple[str, Any]]) -> State:
        ((name, variable),) = columns
        if len(variable.levels) < _MIN_LEVELS:
            raise InputError(
                f"mo({name}) needs {_MIN_LEVELS} levels or more, but {name!r} has only "
                f"{join_names(variable.levels)}. Write the column without mo(...)."
            )
        order = self._order_levels(name, variable)
        ranks = {level: rank for rank, level in enumerate(order)}
        return {"order": order, "ranks": [ranks[level] for level in variable.levels]}

    def build_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        return np.take(state["ranks"], x.astype(int))[:, None] >= np.arange(1, len(state["order"]))

    def label_basis(self, state: State) -> list[str]:
        return state["order"][1:]

    def default_prior(self, state: State) -> Monotonic:
        return Monotonic(steps=state["order"][1:])

    def _order_levels(self, name: str, variable: Any) -> list[str]:
        """Return the levels of `variable` from the lowest."""
        if self.levels is not None:
            listed = [variable.matcher.match_label(to_label(level)) for level in self.levels]
            if len(set(listed)) < len(listed):
                raise InputError(f"In mo({name}), `levels` lists a level twice: {join_names(listed)}.")
            if unlisted := [level for level in variable.levels if level not in listed]:
                raise InputError(f"In mo({name}), `levels` lacks {join_names(unlisted)}, which {name!r} has.")
            return [level for level in listed if level in variable.levels]
        if variable.ordered:
            return list(variable.levels)
        if (
            all(map(BIN.fullmatch, variable.levels))
            or np.isfinite(pd.to_numeric(variable.levels, "coerce")).all()
        ):
            return sort_labels(variable.levels)
        raise InputError(
            f"mo({name}) needs an ordered factor, but {name!r} is unordered: {join_names(variable.levels)}. "
            f"List the levels from lowest to highest, as in mo({name}, levels=['low', 'medium', 'high']), or "
            "make the column an ordered pandas Categorical."
        )
