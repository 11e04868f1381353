"""A model with every prior's numbers filled in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationInfo, field_validator

from bayesreg.design.encoder import Encoder
from bayesreg.design.terms.smooths import SmoothBlock
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.model import AnyCoefficientPrior, AnyLikelihood, Model
from bayesreg.priors import CoefficientPrior, Prior
from bayesreg.priors.positive import NumberOrPrior
from bayesreg.records import Record
from bayesreg.sites import MEAN, BlockSites, GroupSites, format_name, format_smooth_block

_CANCELLATION = 1e-6  # a sum below this share of its terms' absolute sum is rounding error


class BlockPrior(BlockSites, Record):
    """The prior on some coefficients of a predictor. Its numbers have one entry for each of them."""

    name: str  # an identifier: "intercept", "slopes", "term0", "sigma_term0", ...
    label: str  # as the user wrote it
    columns: tuple[int, ...]
    prior: AnyCoefficientPrior
    source: str  # "default", "given", or "given, scale from data"

    def list_components(self) -> dict[str, CoefficientPrior]:
        """Return a mixture's components, or else the prior, by the site of the scale that they may learn."""
        if mixture := self.prior.to_mixture():
            return {f"{self.scale_site}{index}": part for index, part in enumerate(mixture.get_components())}
        return {self.scale_site: self.prior}

    def get_concentration(self) -> np.ndarray | None:
        """Return the concentration of the Dirichlet prior on a mixture's weights, if they are learned."""
        mixture = self.prior.to_mixture()
        if mixture and mixture.get_fixed_weights() is None:
            return np.asarray(mixture.get_concentration())
        return None


class GroupPrior(GroupSites, Record):
    """The priors on one group term: an sd for each varying column, and an LKJ if they are correlated.

    Where `centre` is set, the priors are on the groups' intercepts at the columns' means, which it holds.
    """

    name: str  # an identifier
    sds: tuple[NumberOrPrior, ...]
    lkj_shape: float | None = None
    centre: tuple[float, ...] | None = None
    sources: tuple[str, ...]  # of each sd, then of the correlations


class PredictorPrior(Record):
    """The priors on the terms of one predictor.

    Where `centre` is set, the prior of coefficient 0 is on `coef[0] + centre @ coef`: the intercept at the
    columns' means. `centre[0]` is 0.

    `null_space` spans the changes to coefficients under the default prior that leave every training row's
    linear predictor as it is.
    """

    blocks: tuple[BlockPrior, ...]
    groups: tuple[GroupPrior, ...] = ()
    centre: tuple[float, ...] | None = None
    null_space: tuple[tuple[float, ...], ...] = ()

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(len(block.columns) for block in self.blocks)

    @property
    def centre_point(self) -> np.ndarray:
        """`centre` as an array; zeros where the intercept's prior is at the origin."""
        return np.array(self.centre or np.zeros(self.size))

    def find_unidentified_coefficients(self) -> np.ndarray:
        """Return, for each coefficient, whether only the default prior determines it."""
        return np.reshape(self.null_space, (len(self.null_space), self.size)).any(axis=0)

    def find_unidentified(self, contrasts: np.ndarray) -> np.ndarray:
        """Return, for each row of `contrasts`, whether only the default prior determines `row @ coef`."""
        directions = np.reshape(self.null_space, (len(self.null_space), self.size)).T
        return (abs(contrasts @ directions) > _CANCELLATION * (abs(contrasts) @ abs(directions))).any(axis=-1)


class Resolved(Record):
    """`model` as written, and its priors in force on one design."""

    model: Model
    likelihood: AnyLikelihood  # each parameter is a number, a complete prior or a formula
    predictors: dict[str, PredictorPrior]  # the mean's first

    @field_validator("likelihood")
    @classmethod
    def _apply_bounds(cls, likelihood: Likelihood, info: ValidationInfo) -> Likelihood:
        """Wrap the likelihood of a censored or truncated model. A saved fit stores only the latent one."""
        model = info.data.get("model")
        return Incomplete.wrap_likelihood(likelihood) if model and model.get_bounds() else likelihood

    @property
    def mean(self) -> PredictorPrior:
        return self.predictors[MEAN]

    @property
    def blocks(self) -> tuple[BlockPrior, ...]:
        """The blocks of all predictors."""
        return tuple(block for predictor in self.predictors.values() for block in predictor.blocks)

    @property
    def groups(self) -> tuple[GroupPrior, ...]:
        """The group terms of all predictors, in the order of `Encoder.groups`."""
        return tuple(group for predictor in self.predictors.values() for group in predictor.groups)

    def list_smooths(self, encoder: Encoder) -> list[tuple[str, SmoothBlock, BlockPrior]]:
        """Return each smooth with its predictor and its prior, unless another kind of prior replaced that."""
        blocks = {block.name: block for block in self.blocks}
        return [
            (predictor, smooth, block)
            for predictor, terms in encoder.predictors.items()
            for index, smooth in enumerate(terms.columns.smooths)
            if (block := blocks.get(format_name(predictor, format_smooth_block(index))))
        ]

    def compute_noise_scale(self, values: Mapping[str, Any]) -> Any:
        """Return the noise's scale as priors see it: 1 where a formula sets it, and None if there is none."""
        fields = {**values, **dict.fromkeys(self.predictors, 1.0)}
        return self.likelihood.compute_noise_scale(self.likelihood.build_arguments(fields))

    def list_improper_priors(self) -> list[Prior]:
        """Return the improper priors on coefficients, on the likelihood's parameters and on group sds."""
        settings = [block.prior for block in self.blocks] + [*self.likelihood.list_settings().values()]
        settings += [sd for group in self.groups for sd in group.sds]
        return [prior for prior in settings if isinstance(prior, Prior) and not prior.proper]

    def has_data_dependent_prior(self) -> bool:
        """Return whether any prior took a number from the data."""
        sources = [block.source for block in self.blocks]
        sources += [source for group in self.groups for source in group.sources]
        sources += map(self.get_parameter_source, self.likelihood.list_settings())
        return any(source != "given" for source in sources)

    def get_parameter_source(self, field: str) -> str:
        """Return where the prior on a parameter of the likelihood came from."""
        written, filled = self.model.likelihood.list_settings()[field], self.likelihood.list_settings()[field]
        if written is None:
            return "given" if isinstance(filled, float) else "default"
        return "given" if written == filled else "given, scale from data"
