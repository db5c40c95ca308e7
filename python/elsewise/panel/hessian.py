"""The true Hessian, from differences of the exact gradient along as few directions as will do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from elsewise.arrays import Floats, Integers
from elsewise.blocks import Blocks
from elsewise.panel.kernel import Inputs
from elsewise.panel.likelihood import Objective, Optimum
from elsewise.panel.system import NONE, System
from elsewise.solver.curvature import Curvature

_KRYLOV_DEPTH = 4
_STEP = 1e-3  # In standard errors.
_FLAT = 2e-3  # Of the stand-in's curvature: a direction flatter than this changes nothing.


@dataclass(frozen=True)
class Hessian:
    """Its inverse within a subspace: basis · diag(1 / curvatures) · basisᵀ.

    The basis is orthonormal in the solver's stand-in for the Hessian, so curvatures are near 1.
    """

    basis: Floats
    curvatures: Floats

    @classmethod
    def at(cls, optimum: Optimum, inputs: Inputs) -> Hessian:
        """In a block Krylov space around the targets."""
        system = optimum.system
        objective, stand_in = (
            Objective(Blocks([inputs]), system),
            Curvature(optimum.curvature.matrix).inverse(),
        )
        targets = effect_targets(system)[1]
        gradient = objective.at(optimum.parameters).gradient
        whole = system.size <= _KRYLOV_DEPTH * len(targets) or not system.design.linear
        basis = products = np.empty((system.size, 0))
        fresh = stand_in if whole else stand_in[:, targets]
        for _ in range(1 if whole else _KRYLOV_DEPTH):
            fresh = _orthonormal(fresh, optimum, basis)
            latest = _hessian_times(objective, optimum.parameters, gradient, fresh)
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

    def completed(self, stand_in: Curvature) -> Curvature:
        """For a solver: this Hessian within its subspace, and the stand-in outside it."""
        duals = stand_in.matrix @ self.basis
        return Curvature(stand_in.matrix + duals * (np.maximum(self.curvatures, 0.1) - 1) @ duals.T)

    def solve_for_targets(self, optimum: Optimum, everyone: Blocks[Inputs] | None) -> Floats:
        """The columns of the inverse Hessian of the sum over units.

        If this one is a pilot's, a step on `everyone` corrects it where that matters most.
        """
        system = optimum.system
        couplings, targets = effect_targets(system)
        right = np.zeros((system.size, len(targets)))
        right[targets, np.arange(len(targets))] = 1
        solved = self.solve(right)
        if everyone is not None:
            basis = _orthonormal(solved[:, :couplings], optimum)
            objective = Objective(everyone, system)
            products = _hessian_times(objective, optimum.parameters, optimum.gradient, basis)
            duals = optimum.curvature.matrix @ basis
            solved += self.within(basis, products).solve(right - duals @ (products.T @ solved))
        return solved / optimum.units


def effect_targets(system: System) -> tuple[int, Integers]:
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


def _hessian_times(
    objective: Objective, point: Floats, gradient: Floats, directions: Floats
) -> Floats:
    step = _STEP / np.sqrt(objective.units)
    moved = [objective.at(point + step * direction).gradient for direction in directions.T]
    return (np.reshape(moved, (-1, len(point))) - gradient).T / step
