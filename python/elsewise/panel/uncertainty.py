"""Standard errors: a sandwich over units, made whole where a few units carry an effect."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from elsewise.arrays import Floats, Integers
from elsewise.blocks import Blocks
from elsewise.panel.fit import Fit
from elsewise.panel.grid import Grid
from elsewise.panel.kernel import Inputs, active_cells
from elsewise.panel.likelihood import Objective, Optimum
from elsewise.panel.system import NONE, System
from elsewise.solver.curvature import Curvature

_KRYLOV_DEPTH = 4
_STEP = 1e-3  # In standard errors.
_FLAT = 2e-3  # Of the stand-in's curvature: a direction flatter than this changes nothing.


@dataclass(frozen=True)
class Uncertainty:
    """Of the `targets`, the parameters that an effect depends on.

    A unit that holds a share h of the information on an effect is fitted so closely that the
    sandwich misses h² of the variance: all of it, if one unit is treated. The model's own variance
    fills that part in.
    """

    targets: Integers
    sandwich: Floats
    modelled: Floats
    """The inverse Hessian."""
    concentration: Floats
    """Σ h² for each intervention column."""
    noisiness: Floats
    """(outcomes, intervention columns): those units' noise variance over the shared one."""
    units: float

    def variance(self, gradient: Floats, outcome: int, columns: Iterable[int]) -> Floats:
        """Of quantities with these (quantities, targets) gradients, as effects of the `columns`."""
        share = max((self.concentration * self.noisiness[outcome])[list(columns)])
        covariance = (self.sandwich + share * self.modelled) * self.units / (self.units - 1)
        return np.maximum(np.sum(gradient @ covariance * gradient, axis=-1), 0)

    def freedom(self, columns: Iterable[int]) -> float:
        """Satterthwaite's degrees of freedom for the two parts of the variance."""
        share = max(self.concentration[list(columns)])
        return float(min(1 / (share * (1 - share) + share**2 / (self.units - 1)), self.units - 1))


@dataclass(frozen=True)
class Hessian:
    """Its inverse within a subspace: basis · diag(1 / curvatures) · basisᵀ.

    The basis is orthonormal in the solver's stand-in for the Hessian, so curvatures are near 1.
    """

    basis: Floats
    curvatures: Floats

    @classmethod
    def at(cls, optimum: Optimum, inputs: Inputs) -> Hessian:
        """From differences of the exact gradient, in a block Krylov space around the targets."""
        system = optimum.system
        objective, stand_in = Objective(Blocks([inputs]), system), Curvature(optimum.curvature.matrix).inverse()
        targets = _targets(system)[1]
        whole = system.size <= _KRYLOV_DEPTH * len(targets) or not system.design.linear
        basis = products = np.empty((system.size, 0))
        fresh = stand_in if whole else stand_in[:, targets]
        for _ in range(1 if whole else _KRYLOV_DEPTH):
            fresh = _orthonormal(fresh, optimum, basis)
            latest = _hessian_times(objective, optimum.parameters, fresh)
            basis, products = np.hstack([basis, fresh]), np.hstack([products, latest])
            fresh = stand_in @ latest
        return cls.within(basis, products)

    @classmethod
    def within(cls, basis: Floats, products: Floats) -> Hessian:
        """Leaves out the rotations of the traits and factors, which no effect depends on."""
        matrix = basis.T @ products
        values, vectors = linalg.eigh((matrix + matrix.T) / 2, driver="evd")
        return cls(basis @ vectors[:, values > _FLAT], values[values > _FLAT])

    def solve(self, right: Floats, *, least: float = 0.0) -> Floats:
        """With curvatures raised to at least `least`."""
        return self.basis / np.maximum(self.curvatures, least) @ (self.basis.T @ right)


def measure_uncertainty(
    fit: Fit, optimum: Optimum, hessian: Hessian, pilot: Grid, inputs: Blocks[Inputs]
) -> Uncertainty:
    """`hessian` is that of the pilot."""
    system, point = optimum.system, optimum.parameters
    couplings, targets = _targets(system)
    right = np.zeros((system.size, len(targets)))
    right[targets, np.arange(len(targets))] = 1
    solved = hessian.solve(right)
    if pilot.units < fit.design.units:  # One more step on all units, where it matters most.
        objective = Objective(inputs, system)
        basis = _orthonormal(solved[:, :couplings], optimum)
        products = _hessian_times(objective, point, basis)
        duals = optimum.curvature.matrix @ basis
        solved += Hessian.within(basis, products).solve(right - duals @ (products.T @ solved))
    solved /= optimum.units
    sandwich = inputs.sum(_influence_products, system, point, solved)
    modelled = (solved[targets] + solved[targets].T) / 2
    return Uncertainty(targets, sandwich, modelled, *_concentration(fit, pilot), optimum.units)


def _targets(system: System) -> tuple[int, Integers]:
    """The number of couplings among the outcomes and interventions; and them, then the others."""
    design, outcomes = system.design, system.outcomes_only
    couplings = {
        term.parameter
        for term in outcomes.terms
        if term.source in design.dynamic and term.trait == NONE and term.parameter < system.size
    }
    every = np.arange(system.size)
    rows = [
        k
        for k, trait in enumerate(system.traits)
        if trait.equation.kind == "outcome" and (trait.kind == "response" or not design.linear)
    ]
    others = set(system.trait_map(every)[rows].ravel().tolist())  # type: ignore[arg-type]
    for name, place in system.places.items() if not design.linear else ():
        if name[0] == "factor" or any(part in outcomes.equations for part in name[1:2]):
            others.update(every[place].tolist())
    return len(couplings), np.array(sorted(couplings) + sorted(others - couplings))


def _orthonormal(vectors: Floats, optimum: Optimum, earlier: Floats | None = None) -> Floats:
    """A basis for what the vectors add to the `earlier` ones, in the stand-in's metric."""
    metric = optimum.curvature.matrix
    vectors = vectors / np.sqrt(np.sum(vectors * (metric @ vectors), axis=0))
    if earlier is not None:
        vectors = vectors - earlier @ (earlier.T @ (metric @ vectors))
    values, rotation = linalg.eigh(vectors.T @ (metric @ vectors), driver="evd")
    return vectors @ rotation[:, values > 1e-9] / np.sqrt(values[values > 1e-9])


def _hessian_times(objective: Objective, point: Floats, directions: Floats) -> Floats:
    step = _STEP / np.sqrt(objective.units)
    gradients = [
        objective.at(point + step * direction).gradient
        for direction in (np.zeros(len(point)), *directions.T)
    ]
    return (np.array(gradients)[1:] - gradients[0]).T / step


def _influence_products(
    inputs: Inputs, system: System, parameters: Floats, solved: Floats
) -> Floats:
    influence = solved.T @ inputs.integrate(system, parameters, "scores").scores
    return (influence * inputs.weights) @ influence.T


def _concentration(fit: Fit, pilot: Grid) -> tuple[Floats, Floats]:
    """A unit's share is that of the intervention's variation about unit and period means."""
    design, weights = fit.design, pilot.weights
    used = active_cells(pilot, fit.system, fit.system.equations[0])
    precision = fit.posterior(pilot).precision if fit.spreads else None
    variances = np.ones((design.outcomes, pilot.units)) if precision is None else 1 / precision
    concentration, noisiness = [], []
    for column in design.interventions:
        cells = pilot.zeroed(column) * used
        cells -= used * cells.sum(axis=0) / np.maximum(used.sum(axis=0), 1)
        cells -= used * (cells @ weights / np.maximum(used @ weights, 1e-300))[:, None]
        squares = np.square(cells).sum(axis=0) + 1e-100
        shares = weights * (squares / (squares @ weights)) ** 2
        concentration.append(shares.sum() * weights.sum() / design.units)
        noisiness.append(variances @ shares / shares.sum())
    return np.minimum(concentration, 1), np.array(noisiness).T
