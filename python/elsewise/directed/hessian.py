"""The true Hessian, from differences of the exact gradient along as few directions as will do."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from elsewise.base.arrays import Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.directed.kernel import Inputs
from elsewise.directed.likelihood import Optimum, PanelObjective
from elsewise.directed.system import NONE, System
from elsewise.solve.curvature import Curvature
from elsewise.solve.low_rank import plus_low_rank

_KRYLOV_DEPTH, _DEPTH_ALONG_ONE = 4, 12
_LEAST_UNBOUNDED = 0.25
_STEP = 1e-3  # In standard errors.
_FLAT = 2e-3  # Of the stand-in's curvature: a direction flatter than this changes nothing.


@dataclass(frozen=True)
class Hessian:
    """Known within a subspace, and taken to be the solver's stand-in outside it.

    The basis is orthonormal in the stand-in, so its curvatures are near 1.
    """

    stand_in: Curvature
    basis: Floats
    curvatures: Floats

    @classmethod
    def at(
        cls,
        optimum: Optimum,
        inputs: Inputs,
        *,
        along: Floats | None = None,
        unbounded: bool = False,
    ) -> Hessian:
        """In a block Krylov space around the targets that do not grow with the periods.

        For solving one system, it is around the right-hand side `along`. If `unbounded`, it omits
        the curvature that holds the random effects' variances above zero.
        """
        system, stand_in = optimum.system, Curvature(optimum.curvature.matrix)
        objective, targets = PanelObjective(Blocks([inputs]), system), effect_targets(system)[1]
        latest = unit_columns(system.size, np.setdiff1d(targets, system.by_period))
        depth = _KRYLOV_DEPTH
        if along is not None:
            latest, depth = along[:, None], _DEPTH_ALONG_ONE
        if system.size <= depth * latest.shape[1] or not latest.size:
            latest, depth = np.eye(system.size), 1
        gradient = objective.at(optimum.parameters).gradient
        basis = products = np.empty((system.size, 0))
        for _ in range(depth):
            fresh = _orthonormal(stand_in.solve(latest), stand_in, basis)
            latest = _hessian_times(objective, optimum.parameters, gradient, fresh)
            if unbounded:
                latest -= _bound_times(system, optimum.parameters, gradient, fresh)
            basis, products = np.hstack([basis, fresh]), np.hstack([products, latest])
            if not fresh.size:
                break
        hessian = cls.within(stand_in, basis, products)
        if not unbounded:
            return hessian
        # Away from a maximum, noise can flatten a curvature or turn it over.
        return replace(hessian, curvatures=np.maximum(hessian.curvatures, _LEAST_UNBOUNDED))

    @classmethod
    def within(cls, stand_in: Curvature, basis: Floats, products: Floats) -> Hessian:
        """`products` are the Hessian times the basis."""
        matrix = basis.T @ products
        values, vectors = linalg.eigh((matrix + matrix.T) / 2, driver="evd")
        return cls(stand_in, basis @ vectors, values)

    def solve(self, right: Floats, *, least: float = 0.0) -> Floats:
        """With curvatures raised to at least `least`.

        Flat directions are left out: they rotate the random effects or factors, and move no effect.
        """
        along = self.basis.T @ right
        curvatures = np.where(self.curvatures > _FLAT, np.maximum(self.curvatures, least), np.inf)
        outside = self.stand_in.solve(right - self.stand_in.matrix @ (self.basis @ along))
        return self.basis / curvatures @ along + outside

    def for_solver(self) -> Curvature:
        matrix, changes = self.stand_in.matrix, np.maximum(self.curvatures, 0.1) - 1
        return Curvature(plus_low_rank(matrix, matrix @ self.basis, changes))

    def solve_for_targets(self, optimum: Optimum, everyone: Blocks[Inputs] | None) -> Floats:
        """The columns of the inverse Hessian of the sum over units.

        If this one is a pilot's, a step on `everyone` corrects it where that matters most.
        """
        system = optimum.system
        couplings, targets = effect_targets(system)
        right = unit_columns(system.size, targets)
        solved = self.solve(right)
        if everyone is not None:
            basis = _orthonormal(solved[:, :couplings], self.stand_in)
            objective = PanelObjective(everyone, system)
            products = _hessian_times(objective, optimum.parameters, optimum.gradient, basis)
            misfit = self.stand_in.matrix @ basis @ (basis.T @ right - products.T @ solved)
            solved += self.within(self.stand_in, basis, products).solve(misfit)
        return solved / optimum.units


def off_the_bound(optimum: Optimum, inputs: Inputs) -> Optimum:
    """The same, with each random effect's variance at least about a standard error above zero.

    At zero a Hessian takes the variance for known, which makes standard errors too small.
    """
    system, parameters = optimum.system, optimum.parameters.copy()
    root = system.root(parameters)
    own = inputs.integrate(system, parameters, "information").information.mean(axis=2)
    scale = np.sqrt(1 / (1 / (own.diagonal() + 1e-12) + np.sum(root**2, axis=1)))[:, None]
    left, values, right = np.linalg.svd(scale * root)
    root[:] = left * np.maximum(values, (2 / inputs.weights.sum()) ** 0.25) @ right / scale
    return replace(optimum, parameters=parameters)


def _bound_times(system: System, point: Floats, gradient: Floats, directions: Floats) -> Floats:
    """The part of the Hessian that is the slope in the covariance, seen through its root."""
    slope = np.linalg.solve(system.root(point).T, system.root(gradient).T)
    products = np.zeros(directions.T.shape)
    for direction, product in zip(directions.T, products, strict=True):
        system.root(product)[:] = (slope + slope.T) / 2 @ system.root(direction)
    return products.T


def unit_columns(size: int, places: Integers | list[int]) -> Floats:
    """Some columns of the identity."""
    return np.equal.outer(np.arange(size), places).astype(float)


def effect_targets(system: System) -> tuple[int, Integers]:
    """The number of couplings among the outcomes and interventions; and them, then the others."""
    design, outcomes = system.design, system.outcomes_only
    couplings = {
        term.parameter
        for term in outcomes.terms
        if term.source not in (NONE, *design.covariates)
        and term.random_effect == NONE
        and term.parameter < system.size
    }
    every = np.arange(system.size)
    rows = [
        k
        for k, effect in enumerate(system.random_effects)
        if any(term.random_effect == k for term in outcomes.terms)
        and (effect.kind == "slope" or not design.linear)
    ]
    others = set(system.random_effect_map(every)[rows].ravel().tolist())  # type: ignore[arg-type]
    others.update(  # For the table of coefficients.
        term.parameter
        for term in outcomes.terms
        if term.source in design.covariates and term.parameter < system.size
    )
    for name, place in system.places.items() if not design.linear else ():
        if name[0] == "factor" or any(part in outcomes.equations for part in name[1:2]):
            others.update(every[place].tolist())
    return len(couplings), np.array(sorted(couplings) + sorted(others - couplings))


def _orthonormal(vectors: Floats, stand_in: Curvature, earlier: Floats | None = None) -> Floats:
    """A basis for what the vectors add to the `earlier` ones, in the stand-in's metric."""
    metric = stand_in.matrix
    vectors = vectors / np.sqrt(np.sum(vectors * (metric @ vectors), axis=0))
    if earlier is not None:
        vectors = vectors - earlier @ (earlier.T @ (metric @ vectors))
    values, rotation = linalg.eigh(vectors.T @ (metric @ vectors), driver="evd")
    return vectors @ rotation[:, values > 1e-9] / np.sqrt(values[values > 1e-9])


def _hessian_times(
    objective: PanelObjective, point: Floats, gradient: Floats, directions: Floats
) -> Floats:
    step = _STEP / np.sqrt(objective.units)
    return (objective.gradients(point + step * directions.T) - gradient).T / step
