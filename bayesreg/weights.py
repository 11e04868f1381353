"""Row weights and their kinds."""

from collections.abc import Mapping
from typing import Literal

from bayesreg.records import Record

type WeightKind = Literal["frequency", "precision", "survey"]

_MEANINGS: Mapping[WeightKind, str] = {
    "frequency": "a row of weight 3 counts as three rows",
    "precision": "a row of weight 3 has a third of the noise variance of a row of weight 1",
    "survey": "a row of weight 3 represents three units of the population, and intervals are design-based",
}


class Weights(Record):
    """A column of row weights.

    Args:
        column: The column's name.
        kind: `"frequency"` (a row of weight 3 counts as three rows), `"precision"` (it has a third of the
            noise variance) or `"survey"` (it represents three units of the population).
    """

    column: str
    kind: WeightKind

    def format_note(self) -> str:
        """Return the sentence that states the kind in a summary."""
        return f"{self.column!r} holds {self.kind} weights: {_MEANINGS[self.kind]}."
