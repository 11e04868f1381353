"""The sampler for group terms under nearly Normal priors: a collapsed, blocked Gibbs sampler.

1. `plan` covers each predictor's terms with blocks. Nested terms and small crossed ones share a block.
2. `surrogate` approximates the likelihood and the priors of the coefficients by a Gaussian, and `factor`
   takes the sparse Cholesky factor of a block's precision under it, at any scales.
3. `target` is the graph's posterior in the coordinates z that this factor whitens.
4. `moves` changes the scales with z held, which nearly integrates the block out, and then z given the scales.
5. `search` finds the mode of the scales, from which `sampler` starts and adapts the chains.
"""

from bayesreg.sampling.collapsed.sampler import CollapsedSampler, create_collapsed_sampler
