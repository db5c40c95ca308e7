"""The joint method as an `Estimate`: to the caller's units and back, and its sampling variance."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy import sparse

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.base.errors import ConvergenceError
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.encoding import Encoder
from elsewise.data.options import Options
from elsewise.data.repeats import Repeats, find_repeats
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Estimate, OutcomeGradient, Parameters, is_normalisable
from elsewise.graphical.marginal.hypotheses import hypotheses
from elsewise.paper.joint import (
    JointProblem,
    JointSolution,
    solve_again,
    solve_from_elsewhere,
    solve_joint,
)
from elsewise.paper.joint_units import JointUnits
from elsewise.paper.unit_minimiser import JointFields, UnitProblems
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import SupportTable
from elsewise.spec.unit_fields import Box, Subspace

REFITS = 24


def joint_units(design: Design) -> Blocks[JointUnits]:
    units = design.rows.map(_units, design.encoder)
    for repeats in find_repeats(design.rows):
        units = units.map(_counted, repeats)
    return units


def fit_joint(design: Design, options: Options) -> tuple[JointEstimate]:
    solution = solve_joint(_problem(design, options, joint_units(design)))
    if not is_normalisable(sparse.csr_array(solution.coupling), design.supports.gaussian):
        raise ValueError(
            "The fitted coupling cannot be normalised: its block over the Real() columns is not "
            'negative definite. Lower the bound on the unit fields, or use method="marginal".'
        )
    return (JointEstimate(design, options, solution),)


@dataclass(frozen=True)
class _Change:
    """How a refit moves the outcomes' fields, on the encoder's scale; see `OutcomeGradient`."""

    field: Floats
    planned: Floats
    observed: Floats

    def along(self, sensitivity: OutcomeGradient) -> float:
        return float(
            self.field @ sensitivity.field
            + np.vdot(self.planned, sensitivity.planned)
            + np.vdot(self.observed, sensitivity.observed)
        )


@dataclass(frozen=True)
class JointEstimate(Estimate):
    """A unit's field is a point, its own minimiser. `solution` is in the caller's units."""

    design: Design
    options: Options
    solution: JointSolution
    freedom = REFITS

    @cached_property
    def parameters(self) -> Parameters:  # type: ignore[override]
        scale = self.design.encoder.scale
        coupling = sparse.csr_array(self.solution.coupling * np.outer(scale, scale))
        no_loadings = np.empty((len(scale), 0))
        return Parameters(np.zeros(len(scale)), coupling, self.solution.table_weights, no_loadings)

    def unit_fields(self, rows: Rows, columns: Integers) -> Floats:
        design, solution = self.design, self.solution
        units = UnitProblems(
            Conditionals.of(
                _supports(design), solution.coupling, table_weights=solution.table_weights
            ),
            _decoded(design.encoder, rows.x),
            _field_set(design, self.options),
            self.options.loss,
            design.encoder.scale,
            rows.weights,
        )
        return _encoded(units.solve().fields, solution.coupling, design.encoder)[:, columns]

    def variance(self, sensitivity: OutcomeGradient) -> float:
        unidentified, *refits = (change.along(sensitivity) for change in self._changes)
        variance = float(np.mean(np.square(refits)))
        return np.inf if unidentified**2 > variance / 300 else variance

    def describe(self) -> list[str]:
        return [
            f"Converged, at a mean loss of {self.solution.loss:.10g}",
            "The joint method has a bias of order 1/p, which its intervals do not include",
        ]

    @cached_property
    def _changes(self) -> list[_Change]:
        """That of a solution from another start, and then those of refits on reweighted units."""
        units = self.solution.units
        problem = _problem(self.design, self.options, units)
        draws = np.random.default_rng(self.options.seed).bit_generator.random_raw(REFITS)
        try:
            changes = [self._change(solve_from_elsewhere(problem, self.solution))]
            for draw in draws:
                reweighed = replace(problem, units=units.map(JointUnits.for_refit, draw))
                changes.append(self._change(solve_again(reweighed, self.solution)))
        except ConvergenceError as error:
            raise ValueError(f"There is no standard error, as a refit failed. {error}") from error
        encoder, roles = self.design.encoder, self.design.roles
        paths = np.ix_(*(encoder.positions(r.names) for r in (roles.outcomes, roles.interventions)))
        moves = any(change.planned[:, paths[1]].any() for change in changes)
        if not (moves and self.solution.coupling[paths].any()):
            raise ValueError(
                f"{self.options.couplings!r} alone decides the couplings from interventions to "
                "outcomes, so the effect is assumed rather than estimated. Loosen that set."
            )
        return changes

    def _change(self, refit: JointSolution) -> _Change:
        """The units' own fields move too. A regression on their rows sums up how."""
        encoder = self.design.encoder
        outcomes = encoder.positions(self.design.roles.outcomes.names)
        coupling = refit.coupling - self.solution.coupling
        count, fields, products = refit.units.sum(_field_changes, coupling, encoder, outcomes)
        planned = 2 * (coupling * np.outer(encoder.scale, encoder.scale))[outcomes]
        return _Change(fields / count, planned, products @ self._precision / count)

    @cached_property
    def _precision(self) -> Floats:
        return scipy.linalg.pinvh(self.design.correlation, rtol=1e-10)


def _encoded(fields: Floats, coupling: Floats, encoder: Encoder) -> Floats:
    return (fields + 2 * coupling @ encoder.centre) * encoder.scale


def _field_changes(
    units: JointUnits, coupling: Floats, encoder: Encoder, outcomes: Integers
) -> tuple[int, Floats, Floats]:
    assert units.first is not None
    fields = _encoded(units.reached.fields - units.first.fields, coupling, encoder)[:, outcomes]
    x = (units.x - encoder.centre) / encoder.scale
    return len(x), fields.sum(axis=0), _core.gram(fields, x)


def _units(rows: Rows, encoder: Encoder) -> JointUnits:
    """Rows are sorted, so that not even rounding depends on the order they came in."""
    order = np.argsort(rows.keys)
    weights = None if rows.weights is None else rows.weights[order]
    return JointUnits(_decoded(encoder, rows.x[order]), weights, rows.keys[order])


def _counted(units: JointUnits, repeats: Repeats) -> JointUnits:
    assert units.keys is not None
    return replace(units, copies=np.maximum(units.copies, repeats.count(units.keys)))


def _problem(design: Design, options: Options, units: Blocks[JointUnits]) -> JointProblem:
    encoder = design.encoder
    fields = _field_set(design, options)
    possible, required = _edges(design, options, fields)
    return JointProblem(
        units,
        design.units,
        encoder.centre,
        encoder.scale * ~encoder.constant,
        encoder.columns,
        _supports(design),
        fields,
        options.couplings,
        options.diagonal,
        options.loss,
        possible,
        required,
    )


def _edges(design: Design, options: Options, fields: JointFields) -> tuple[Booleans, Booleans]:
    """The pairs that may be coupled, and those that must be, as the marginal method has them."""
    basis = np.ones(len(design.correlation)) if isinstance(fields, Box) else fields.basis
    stated = hypotheses(design, Subspace(basis), options.couplings)[0]
    required = np.zeros_like(stated.allowed)
    required[stated.required.t, stated.required.u] = True
    required |= required.T
    return stated.allowed | required, required


def _field_set(design: Design, options: Options) -> JointFields:
    """A column with no conditional has no field, so the bound must not hold the others to it."""
    fields = options.unit_fields
    assert isinstance(fields, JointFields)
    if isinstance(fields, Box):
        return fields
    return replace(fields, basis=fields.basis * design.supports.modelled[:, None])


def _supports(design: Design) -> SupportTable:
    variables, owners = design.encoder.variables, design.encoder.owners
    pairs = zip(owners, design.supports.modelled, strict=True)
    return SupportTable.of([variables[v].support if modelled else None for v, modelled in pairs])


def _decoded(encoder: Encoder, x: Floats) -> Floats:
    return np.ascontiguousarray(encoder.decode(x, np.arange(x.shape[1])))
