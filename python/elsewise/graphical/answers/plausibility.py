"""Refusing effects where the table belies the way in which the caller meant to identify them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.graphical.causal.estimate import DirectedEstimate
from elsewise.graphical.causal.moments import partialled
from elsewise.graphical.estimate import Estimate
from elsewise.graphical.marginal.groups import group_series
from elsewise.spec.couplings import Graph, Tied
from elsewise.spec.unit_fields import LowRank, Shared

_CLEAR, _LIKELY = 4, 2.5  # In standard errors.
_PAIRS = 3  # All those of three sites.
_NEGLIGIBLE = 0.02  # A partial correlation that would hardly move an effect, however sure it is.
_NOISIER = 0.1  # The log of a ratio of variances. An autocorrelation of a third gives this.
# Of (χ² − df) / √df. The first is Stock and Yogo's F of 11 for two instruments.
_STRONG, _PRESENT = 14, 6
_STRONGEST_CONTINUOUS, _STRONGEST_DISCRETE = 300, 15  # Noise deviations for one of its own.
_STATE_LINKS = "say which sites act on which with couplings=Graph(...) or Tied(...)"


def require_plausible(design: Design, options: Options, estimates: Sequence[Estimate]) -> None:
    roles, fields = design.roles, options.unit_fields
    if options.joint or isinstance(options.couplings, Graph | Tied):
        return
    if roles.proxies and not isinstance(estimates[0], DirectedEstimate):
        _require_noise(design, estimates[0])
    if not roles.grouped:
        if roles.proxies and isinstance(fields, LowRank) and fields.rank != 0:
            _require_strong_proxies(design)
        return
    series = [s for s in group_series(design) if not design.encoder.constant[s].any()]
    moved, outcomes = (design.varying(role.names) for role in (roles.interventions, roles.outcomes))
    hidden = not (isinstance(fields, Shared) or roles.proxies)
    if hidden and len(roles.groups[0][1]) == 2:
        raise ValueError(
            "The effect is not identified: with two sites, the confounder can imitate a "
            f"spillover or a coupling of the outcomes. Measure more sites, or {_STATE_LINKS}."
        )
    for a, y in itertools.product(series, series):
        if a[0] not in moved or y[0] not in outcomes or len(a) < 3:
            continue
        if _reacts(design, a, y):
            later, earlier = (design.encoder.columns[t] for t in (a[1], y[0]))
            raise ValueError(
                f"Interventions seem to react to earlier outcomes, as {later!r} to {earlier!r}, "
                "which `fit` would take for an effect. If the sites are times, use `fit_panel` on "
                f"the long table. If not, {_STATE_LINKS}."
            )
        if hidden and len(a) == 3 and not design.supports.gaussian[y].all():
            raise ValueError(
                "The effect is not identified: with three sites, bounded outcomes cannot tell a "
                f"spillover from the confounder. Measure more sites, or {_STATE_LINKS}."
            )
        if hidden and all(_overreaches(design, each, a, y) for each in estimates):
            raise ValueError(
                "The effect is not identified: outcomes follow the interventions at all other "
                "sites more closely than a confounder explains, and it can imitate a spillover "
                "that reaches every site. Use proxies, or Shared() if nothing is hidden."
            )


def _reacts(design: Design, a: Integers, y: Integers) -> bool:
    """Whether an outcome is tied to the next site's intervention as only feedback would tie it."""
    sites, columns = len(a), np.r_[a, y]
    if (spare := design.units - len(columns)) < len(columns):
        return False
    correlation = design.correlation[np.ix_(columns, columns)]
    precision = np.linalg.pinv(correlation, hermitian=True)
    partial = precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    offsets = np.arange(sites) - np.arange(sites)[:, None]
    least = max(_CLEAR * math.sqrt(2 / (spare * (sites - 1))), _NEGLIGIBLE)

    def link(block: Floats, offset: int) -> float:
        """Beyond the level of the distant pairs, which is the hidden field's."""
        return abs(block[offsets == offset].mean() - np.median(block[np.abs(offsets) > 1]))

    if link(partial[sites:, :sites], 1) - link(partial[sites:, :sites], -1) > least:
        return True
    # A reaction can cancel in the precision, and then looks like an effect that spreads both
    # ways. But it chains the interventions, and a series in time leaves its ends the noisiest.
    among, across = np.linalg.pinv(correlation[:sites, :sites]), correlation[sites:, :sites]
    noise = (correlation.diagonal()[sites:] - (across @ among * across).sum(axis=1)).clip(1e-300)
    leads = across @ among / np.sqrt(np.outer(noise, among.diagonal()))
    own = np.log(precision.diagonal()[sites:] / design.encoder.scale[y] ** 2)
    ends = own[1:-1].mean() - own[[0, -1]].mean()
    chained = min(link(leads, 1), link(partial[:sites, :sites], 1)) > least
    return bool(design.supports.gaussian[y].all() and chained and ends > max(_NOISIER, least))


def _overreaches(design: Design, estimate: Estimate, a: Integers, y: Integers) -> bool:
    """Whether the two groups' hidden fields would need a correlation beyond one.

    For two sites that only those fields join, Spearman's tetrad is then above zero. It is summed
    over the few pairs that are likeliest to be such, with a Gaussian sample's error.
    """
    if not isinstance(estimate, DirectedEstimate):
        return False
    matrix, sites = estimate.equations.change(1.0)[:, np.r_[a, y]], len(a)
    s, t = np.triu_indices(sites, 1)
    c = matrix.T @ design.correlation @ matrix
    c /= np.sqrt(np.outer(c.diagonal(), c.diagonal()))
    tetrads = c[s, sites + t] * c[t, sites + s] - c[s, t] * c[sites + s, sites + t]
    least, gradient = np.argsort(tetrads)[:_PAIRS], np.zeros_like(c)
    s, t = s[least], t[least]
    gradient[s, sites + t], gradient[t, sites + s] = c[t, sites + s], c[s, sites + t]
    gradient[s, t], gradient[sites + s, sites + t] = -c[sites + s, sites + t], -c[s, t]
    product = (gradient + gradient.T) @ c
    variance = np.vdot(product, product.T) / 2 / design.units
    return bool(tetrads[least].sum() > _LIKELY * math.sqrt(variance))


def _require_noise(design: Design, estimate: Estimate) -> None:
    """In the pooled model, a very strong effect on a real outcome hides the proxies' factor."""
    moved, outcomes = (
        design.varying(r.names) for r in (design.roles.interventions, design.roles.outcomes)
    )
    coupling = estimate.parameters.coupling
    for t, u in itertools.product(moved, outcomes[design.supports.gaussian[outcomes]]):
        size = abs(2 * coupling[t, u]) / math.sqrt(-2 * coupling[u, u])
        if size > (_STRONGEST_CONTINUOUS if design.continuous[t] else _STRONGEST_DISCRETE):
            intervention, outcome = (design.encoder.columns[v] for v in (t, u))
            raise ValueError(
                f"Intervention {intervention!r} moves {outcome!r} by {size:.0f} times its noise, "
                "too much for this model to tell from confounding. Fit the real outcomes alone, "
                "with groups or proxies but not both, and with no other option."
            )


def _require_strong_proxies(design: Design) -> None:
    roles, owners = design.roles, design.encoder.owners
    proxies, moved = design.varying(roles.proxies), design.varying(roles.interventions.names)
    others = np.setdiff1d(
        design.varying(roles.used), [*proxies, *design.varying(roles.outcomes.names)]
    )

    def strength(t: int, sources: Integers, given: Integers) -> float:
        """How far beyond chance the sources predict a column."""
        if len(given) + len(sources) >= design.units:
            return math.inf
        without, within = (
            max((left.T @ design.correlation @ left).item(), 1e-300)
            for known in (given, np.r_[given, sources])
            for left in [partialled(design.correlation, np.array([t]), known)]
        )
        gain = (design.units - len(given) - len(sources)) * (without / within - 1)
        return (gain - len(sources)) / math.sqrt(max(len(sources), 1))

    if (
        max(
            (strength(t, proxies[owners[proxies] != owners[t]], others) for t in proxies), default=0
        )
        < _STRONG
    ):
        lack = "share too little, given the interventions and covariates, to measure a confounder"
    elif max(strength(t, proxies, np.setdiff1d(others, moved)) for t in moved) < _PRESENT:
        lack = "do not predict the interventions, so either nothing is hidden or they miss it"
    else:
        return
    raise ValueError(
        f"The effect is not identified: the proxies {lack}. Give stronger proxies or more units, "
        "or pass unit_fields=Shared() if nothing is hidden."
    )
