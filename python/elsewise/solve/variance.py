"""The sampling covariance of an estimate, from each unit's influence on it.

An estimate that solves Σ w_i s_i = 0 errs by about Σ w_i ψ_i, where ψ_i = H⁻¹ s_i is unit i's
influence and H is the derivative of that sum. Units are independent, so its covariance is the
sandwich Σ w_i² ψ_i ψ_iᵀ. Units that depend on one another count as one, with the sum of their w ψ.
"""

from elsewise.base import _core
from elsewise.base.arrays import Floats


def influence_products(influences: Floats, weights: Floats | None = None) -> Floats:
    """Σ w² ψ ψᵀ over a block of (units, quantities) influences. Blocks' results add up."""
    return _core.gram(influences if weights is None else influences * weights[:, None])


def sandwich(
    products: Floats, units: float, *, fitted: int = 1, bread: Floats | None = None
) -> Floats:
    """The covariance, from the `influence_products` of all the units.

    Residuals run small by the number of parameters `fitted` to each, for which this makes up.
    With `bread`, which is H⁻¹, the products are those of the scores s: far cheaper where every
    parameter is wanted.
    """
    if bread is not None:
        products = bread @ products @ bread.T
    return products * (units / max(units - fitted, 1))
