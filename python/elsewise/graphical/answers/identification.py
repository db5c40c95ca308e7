"""Refusing the what-ifs that a one-row model cannot answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from elsewise.base.arrays import Integers
from elsewise.data.design import MOST_INVERTED, Design
from elsewise.data.options import Options
from elsewise.data.plans import Plan
from elsewise.graphical.causal.estimate import DirectedEstimate
from elsewise.graphical.estimate import Estimate, OutcomeGradient
from elsewise.graphical.marginal.hypotheses import covariate_selection
from elsewise.graphical.marginal.inference import MarginalEstimate
from elsewise.spec.couplings import Graph, Sparse, Tied
from elsewise.spec.unit_fields import Shared

IMITATED = (
    "The effect is not identified: the confounder can imitate the outcomes' couplings exactly. "
    "Free fewer couplings, lower the rank, or add proxies or sites."
)
_WAYS_TO_IDENTIFY = """say which of these holds:
- groups, interventions={"a": [...]} and outcomes={"y": [...]}: each is measured at several sites;
- proxies=[...]: two or more columns reflect the confounder and act on nothing;
- a known structure: Subspace, SparseCombination, Box, Graph or Tied;
- unit_fields=Shared(): nothing is hidden.
For units followed over time, use fit_panel."""


def require_assumptions(design: Design, options: Options) -> None:
    """The caller must have said something that tells an effect from confounding."""
    if not design.roles.causal:
        raise ValueError(
            "This is a graphical model, with no what-ifs. Name `interventions` and `outcomes` "
            f"in `fit`, and {_WAYS_TO_IDENTIFY}"
        )
    if not options.identifies(design.roles):
        raise ValueError(
            "The effect is not identified: a hidden factor can imitate it, and no data can "
            f"tell them apart. Fit again and {_WAYS_TO_IDENTIFY}"
        )


def require_evidence(
    design: Design, options: Options, estimate: Estimate, plans: Sequence[Plan]
) -> None:
    """The data must determine the couplings through which these plans act."""
    encoder, moved = design.encoder, np.unique([c for plan in plans for c in plan.changed])
    if not len(moved):
        return
    outcomes = encoder.positions(design.roles.outcomes.names)
    linked = estimate.parameters.coupling[moved][:, outcomes].nnz
    if isinstance(options.couplings, Graph | Tied) and not linked:
        raise ValueError(
            f"The graph has no edge from {encoder.columns[moved[0]]!r} to an outcome, so it "
            "assumes the effect away. Add the edges to estimate it."
        )
    for group, names in design.roles.interventions.repeated:
        sites = encoder.positions(names).reshape(len(names), -1)
        hidden = not (isinstance(options.unit_fields, Shared) or design.roles.proxies)
        if hidden and np.isin(sites, moved).any() and all(_same(design, each) for each in sites.T):
            raise ValueError(
                f"Intervention {group!r} is the same at every site of each unit, so the unit's "
                "confounder can imitate its effect. It must vary within units."
            )
    if not (design.roles.grouped or isinstance(options.couplings, Graph | Tied)):
        _require_overlap(design, moved)
    if isinstance(options.couplings, Sparse):
        _require_few_confounders(design, options, moved, outcomes)
    if (
        isinstance(estimate, MarginalEstimate | DirectedEstimate)
        and estimate.covariance is not None
    ):
        # Arbitrary weights on those couplings, so that no flat direction cancels by symmetry.
        weights = np.zeros((len(outcomes), len(encoder.columns)))
        weights[:, moved] = np.random.default_rng(0).uniform(1, 2, (len(outcomes), len(moved)))
        probe = OutcomeGradient(outcomes, np.zeros(len(outcomes)), weights, np.zeros_like(weights))
        if np.isinf(estimate.variance(probe)):
            raise ValueError(IMITATED)


def _require_overlap(design: Design, moved: Integers) -> None:
    """Units alike in their covariates must differ in their interventions."""
    encoder, roles, correlation = design.encoder, design.roles, design.correlation
    acting = encoder.positions(roles.interventions.names + roles.outcomes.names)
    others = np.setdiff1d(np.arange(len(correlation)), acting)
    if not 0 < len(others) <= min(MOST_INVERTED, design.units // 2):
        return
    across = correlation[np.ix_(others, moved)]
    slopes = np.linalg.lstsq(correlation[np.ix_(others, others)], across, rcond=1e-12)[0]
    left = correlation[moved, moved] - (across * slopes).sum(axis=0)
    if (determined := moved[(left < 1e-9) & ~encoder.constant[moved]]).size:
        raise ValueError(
            f"Intervention {encoder.columns[determined[0]]!r} is an exact function of the "
            "covariates, so its effect cannot be told from theirs. Leave out the covariate that "
            "decides it, if that does not act on the outcomes itself."
        )


def _require_few_confounders(
    design: Design, options: Options, moved: Integers, outcomes: Integers
) -> None:
    """Choosing among the covariates adjusts for nothing if very many each matter a little."""
    selection = covariate_selection(design, options.unit_fields)
    if selection and selection.leaves_confounding(moved, outcomes):
        raise ValueError(
            f"{len(selection.candidates)} covariates are too many to adjust for with "
            f"{design.units} units, and those that cannot be singled out still predict both the "
            "intervention and the outcome, so the effect would be biased. Pass fewer `covariates`, "
            "or summaries of them such as principal components."
        )


def _same(design: Design, columns: Integers) -> bool:
    """Whether the columns are equal in every row."""
    centre, scale = design.encoder.centre[columns], design.encoder.scale[columns]
    covariance = design.correlation[np.ix_(columns, columns)] * scale * scale[:, None]
    return bool(max(np.ptp(covariance), np.ptp(centre) ** 2) <= 1e-10 * covariance.max())
