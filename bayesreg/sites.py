"""Sites: the named arrays of a posterior. Their names are released and stored, and are made only here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

MEAN = "mu"  # the predictor of the likelihood's location; any other has the name of its parameter's field
THRESHOLDS = "threshold"  # the site of an ordinal response's thresholds
INDICATORS = "component"  # the site of the component indicators of mixture priors

type SiteKind = Literal["coefficient", "effect", "scale", "correlation", "indicator", "other"]
# Arrays by site name. All start with the same axes of draws: (chain, draw), (sample,) or none.
type Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Site:
    """One array in the posterior."""

    name: str
    coords: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # labels, by dimension
    rows: tuple[str, ...] = ()  # each entry's row in the summary; none for group effects and indicators
    kind: SiteKind = "other"
    predictor: str | None = None  # the predictor whose term or prior it belongs to

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class GroupSites:
    """The site names of the group term `name`."""

    name: str

    @property
    def effect_site(self) -> str:
        """The effects, (levels, varying columns)."""
        return f"{self.name}_effect"

    @property
    def sd_site(self) -> str:
        """The sds that are learned."""
        return f"{self.name}_sd"

    @property
    def correlation_site(self) -> str:
        """The upper triangle of the correlation matrix, row by row."""
        return f"{self.name}_cor"


class BlockSites:
    """The site names of what the prior of the block of coefficients `name` learns."""

    name: str

    def format_site(self, hyperparameter: str) -> str:
        return f"{self.name}_{hyperparameter}"

    @property
    def scale_site(self) -> str:
        return self.format_site("scale")

    @property
    def weights_site(self) -> str:
        return self.format_site("weights")


def format_name(predictor: str, name: str) -> str:
    """Return the identifier of a predictor's part: `coef` for the mean, and `sigma_coef` for `sigma`."""
    return name if predictor == MEAN else f"{predictor}_{name}"


def format_category_predictor(index: int) -> str:
    """Return the predictor of the category at `index`: `mu`, `mu2`, ... The reference, at 0, has none."""
    return MEAN if index == 1 else f"{MEAN}{index}"


def format_label(predictor: str, label: str, category: str | None = None) -> str:
    """Return the label of a predictor's part: `x` for the mean, `sigma[x]`, or a category's `mu[bus, x]`."""
    if category is not None:
        return f"{MEAN}[{category}, {label}]"
    return label if predictor == MEAN else f"{predictor}[{label}]"


def format_coefficient_site(predictor: str) -> str:
    return format_name(predictor, "coef")


def format_smooth_block(index: int) -> str:
    """Return the name, within its predictor, of the block of the smooth at `index` in `Columns.smooths`."""
    return f"smooth{index}"
