"""A causal fit of real outcomes: p(outcomes | their causes, c), and then all the rest.

Effects come from the outcomes' equations alone. What those leave, the hidden field and the noise,
then joins the causes in a graphical model, which is mapped back to a density of the row.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.base.errors import ConvergenceError
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.rows import Rows
from elsewise.graphical.causal.equations import NEAR, Account, Equations
from elsewise.graphical.causal.estimate import DirectedEstimate
from elsewise.graphical.causal.links import site_accounts
from elsewise.graphical.causal.moments import Moments, with_constant
from elsewise.graphical.causal.proxies import proxy_accounts
from elsewise.graphical.estimate import Parameters
from elsewise.graphical.marginal.fitting import fit_nuisance
from elsewise.graphical.marginal.hypotheses import Hypothesis, adjusted_for, hypotheses
from elsewise.graphical.marginal.inference import SandwichCovariance
from elsewise.graphical.scores import ScoreTotals
from elsewise.spec.couplings import Sparse
from elsewise.spec.unit_fields import LowRank, Subspace

_PIECE_CELLS = 2**19


def has_equations(design: Design, options: Options) -> bool:
    """Whether groups, proxies or `Shared()` identify effects, with no other set or loss."""
    roles, fields = design.roles, options.unit_fields
    free = (
        options.couplings == Sparse() and fields.bound is None and not isinstance(fields, Subspace)
    )
    if not (free and options.identifies(roles) and options.loss == "pseudolikelihood"):
        return False
    return not roles.proxies if roles.grouped else adjusted_for(design, fields) is not None


def is_directed(design: Design, options: Options) -> bool:
    """Whether there are such equations, and all are linear."""
    real = design.supports.gaussian[design.varying(design.roles.outcomes.names)]
    return len(real) > 0 and bool(real.all()) and has_equations(design, options)


def is_proxied(design: Design, options: Options) -> bool:
    fields = options.unit_fields
    return bool(design.roles.proxies and isinstance(fields, LowRank) and fields.rank != 0)


def find_accounts(moments: Moments, options: Options) -> list[Account]:
    """The best, followed by those that the data cannot rule out."""
    design = moments.completed
    outcomes = design.varying(design.roles.outcomes.names)
    stated = hypotheses(design, options.unit_fields, Sparse())[0]
    if is_proxied(design, options):
        accounts = proxy_accounts(moments, stated.rank, outcomes)
    else:
        accounts = site_accounts(moments, stated, outcomes)
    if accounts[0].decrement * design.units > NEAR:
        raise ConvergenceError(
            "The outcomes' equations did not converge. Give fewer hidden factors, as with "
            "unit_fields=LowRank(1), or state the links between sites with couplings=Graph(...)."
        )
    return accounts


def fit_directed(
    moments: Moments, accounts: list[Account], options: Options
) -> tuple[DirectedEstimate, ...]:
    design = moments.completed
    roles, encoder = design.roles, design.encoder
    stated = hypotheses(design, options.unit_fields, Sparse())[0]
    freed = [encoder.variables[v].name for v in accounts[0].freed]
    if is_proxied(design, options):
        kept = tuple(name for name in roles.proxies if name not in freed)
        design = replace(design, roles=replace(roles, proxies=kept))
        stated = hypotheses(design, LowRank(accounts[0].rank), Sparse())[0]
    rest, deviations = _fit_rest(design, stated, accounts[0].equations, options)
    notes = [f"{name!r} acts on another column, so is no proxy" for name in freed]
    notes.append(f"Converged: the Newton decrement is {accounts[0].decrement:.0e}")
    return tuple(
        DirectedEstimate(
            each.equations,
            _mapped_back(rest, each.equations.change(deviations), design),
            _covariance(each, moments),
            tuple(notes),
        )
        for each in accounts
    )


def _fit_rest(
    design: Design, hypothesis: Hypothesis, equations: Equations, options: Options
) -> tuple[Parameters, Floats]:
    """The model of the changed rows, in which no intervention is coupled to an outcome."""
    y, encoder, p = equations.outcomes, design.encoder, len(design.correlation)
    matrix = equations.change(1.0)
    deviations = np.sqrt((matrix.T @ design.correlation @ matrix).diagonal()[y])
    matrix, variables = equations.change(deviations), list(encoder.variables)
    for owner, deviation in zip(encoder.owners[y], encoder.scale[y] * deviations, strict=True):
        variables[owner] = replace(variables[owner], deviations=(deviation,))
    changed = replace(
        design,
        encoder=replace(encoder, variables=tuple(variables)),
        rows=design.rows.map(_changed_rows, matrix),
        correlation=matrix.T @ design.correlation @ matrix,
    )
    # Covariates may still tell of a hidden field. With none, their part has been taken out too.
    hidden = hypothesis.rank != 0 or hypothesis.basis.size
    causes = np.isin(np.arange(p), encoder.positions(design.roles.interventions.names)) | (
        not hidden
    )
    causes[y] = False
    barred = np.outer(causes, np.isin(np.arange(p), y))
    fields = LowRank(hypothesis.rank) if hidden else options.unit_fields
    hypothesis = hypotheses(changed, fields, Sparse())[0].without(barred | barred.T)
    return fit_nuisance(changed, hypothesis, options), deviations


def _changed_rows(rows: Rows, matrix: sparse.csr_array) -> Rows:
    return replace(rows, x=np.asfortranarray(rows.x @ matrix))


def _mapped_back(parameters: Parameters, matrix: sparse.csr_array, design: Design) -> Parameters:
    supports, owners = design.supports, design.encoder.owners
    coupling = (matrix @ parameters.coupling @ matrix.T).toarray()
    # A two-valued column's square, or a product of one category's labels, is linear in them.
    linear = (owners == owners[:, None]) & supports.binary
    ends = np.where(np.eye(len(owners)), supports.midpoints, supports.ends[:, 0])
    field = matrix @ parameters.field + 2 * (coupling * np.where(linear, ends, 0)).sum(axis=1)
    coupling[linear | ~(supports.modelled | supports.modelled[:, None])] = 0
    return Parameters(
        field * supports.modelled,
        sparse.csr_array(coupling),
        parameters.table_weights,
        matrix @ parameters.loadings,
    )


def _covariance(account: Account, moments: Moments) -> SandwichCovariance:
    """By Rubin's rule: the sandwich on completed rows, plus the variance over completions."""
    equations, design = account.equations, moments.completed
    moved = design.varying(design.roles.interventions.names)
    totals = design.rows.sum(_score_totals, equations, moved)
    fitted = 1 + len(equations.terms) // len(equations.outcomes)
    matrix, freedom = totals.covariance(equations.bread / design.units, design.units, fitted)
    if moments.errors:
        moves = equations.bread @ np.transpose([equations.mean_score(e) for e in moments.errors])
        matrix += np.cov(moves)
    return SandwichCovariance(
        matrix, np.ones(len(matrix)), np.linalg.qr(account.null_space)[0], freedom
    )


def _score_totals(rows: Rows, equations: Equations, moved: Integers) -> ScoreTotals:
    totals = ScoreTotals()
    for piece in rows.pieces(max(_PIECE_CELLS // len(equations.pairs.t), 512)):
        weights = piece.sampling_weights
        scores = equations.scores(with_constant(piece.x)) * weights[:, None]
        totals += ScoreTotals.of(scores, piece, moved, piece.sizes / weights)
    return totals
