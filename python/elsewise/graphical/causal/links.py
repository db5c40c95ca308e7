"""Which sites act on which: every account of it that BIC cannot rule out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.progress import advance
from elsewise.graphical.causal.equations import NEAR, Account, separate
from elsewise.graphical.causal.moments import Moments, partialled
from elsewise.graphical.causal.sites import System, is_stable
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.elimination import drop_in_turn
from elsewise.graphical.marginal.groups import group_series, spillover_networks
from elsewise.graphical.marginal.hypotheses import Hypothesis

_ROUGH, _EXACT = 1e-2, 1e-12  # Tolerances, in the deviance.
_SCREENED = 40
_REFITTED = 4
_NOISE_A_LOADING = 3  # A needless factor gains up to 2 for each of its parameters.
_CLEAR = 3  # In standard errors.
_MEAN_SHIFTS = 5
_MOST_ACCOUNTS = 8
_FEW = 12  # Links, each counted one way: all those of four sites.
_UNLIKELY = 0.025  # The level of the test for links that cannot be placed.
_SUSPECT = 1.5  # In standard errors. So low that the pairs past it overstate such links' total.
_REDUNDANT = 1e-6  # The share of a term's information that the others must leave it.


def site_accounts(moments: Moments, hypothesis: Hypothesis, outcomes: Integers) -> list[Account]:
    """The best first."""
    design, p = moments.completed, len(moments.products)
    series = group_series(design) if design.roles.grouped else []
    groups = [np.isin(outcomes, columns) / design.encoder.scale[outcomes] for columns in series]
    basis = np.reshape([g / g.max() for g in groups if g.any()], (-1, len(outcomes)))
    basis = basis if hypothesis.basis.size else basis[:0]
    causes = np.setdiff1d(np.flatnonzero(~design.encoder.constant), outcomes)
    required, every = hypothesis.required, np.arange(len(outcomes))
    linked = np.zeros((p, p), bool)
    linked[required.t, required.u] = linked[required.u, required.t] = linked[-1] = True
    linked[outcomes] = False
    t, u = np.nonzero(linked[:, outcomes])
    terms = separate(t, u)
    terms |= separate(causes[:, None], len(every) + np.arange(len(basis)), len(terms))
    terms = replace(terms, names=-1 - terms.names)
    system = System(
        moments, outcomes, len(design.roles.outcomes.repeated), basis, terms, np.zeros(len(terms))
    )
    if not series:
        return [system.fitted(_EXACT).account(0, 0)]

    search = _Search(*_candidates(moments, series, outcomes, len(basis)), len(series[0]))
    found: list[tuple[float, int, System]] = []
    for rank in itertools.count():
        system, best = system.fitted(_ROUGH), min((each[0] for each in found), default=math.inf)
        if hypothesis.rank in (None, rank):
            penalty = rank * _NOISE_A_LOADING * (len(causes) + len(outcomes))
            plausible = search.plausible(system)
            found += [(search.score(each) + penalty, rank, each) for each in plausible]
        if rank == hypothesis.rank:
            break
        # Each factor hides a row and a column of the slopes, and the rest must show the effects.
        room = (search.sites - rank - 2) ** 2 > search.sites
        if hypothesis.rank is None:
            score, _, leader = min(found, key=lambda each: each[0])
            if not (room and score < best and leader.leaves_factor()):
                break
        system = system.with_factor(causes)
    found.sort(key=lambda each: each[0])
    accounts = [
        each.fitted(_EXACT).account(score, rank)
        for score, rank, each in found[:_MOST_ACCOUNTS]
        if score <= found[0][0] + search.margin(each)
    ]
    accounts += [a for each in accounts if len(basis) for a in _shifted(each, series, moments)]
    score, rank, leader = found[0]
    return accounts + [
        leader.with_terms(leader.terms | network).fitted(_EXACT).account(score, rank)
        for network in _suspected(search.with_near_spillovers(leader), series, len(search.lengths))
    ]


def _suspected(system: System, series: list[Integers], name: int) -> Iterator[Edges]:
    """Networks that bound the total of spillovers too weak to be placed one by one.

    Together they still scatter the pairs' residual slopes, and skew them towards their own sign.
    """
    design, products, y = system.moments.completed, system.moments.products, system.outcomes
    sites, scale = len(series[0]), design.encoder.scale
    moved, (t, u) = design.varying(design.roles.interventions.names), np.triu_indices(sites, 1)
    causes = np.setdiff1d(np.arange(len(products)), y)
    if 2 * len(t) <= _FEW or (spare := system.moments.units - len(causes)) < sites:
        return
    precision = np.zeros_like(products)
    precision[np.ix_(causes, causes)] = np.linalg.pinv(products[np.ix_(causes, causes)])
    centring = np.eye(sites) - 1 / sites  # The hidden field hides each site's mean slope.
    for source, target in itertools.product(series, series):
        if not (np.isin(source, moved).all() and np.isin(target, y).all()):
            continue
        places = np.argmax(target[:, None] == y, axis=1)
        left = precision[:, source] / scale[source] @ centring
        right = system.residuals @ system.kept[:, places] * scale[target] @ centring
        variances = np.outer(*((side * (products @ side)).sum(axis=0) for side in (left, right)))
        z = left.T @ products @ right * np.sqrt(spare / variances)
        z = (z[t, u] + z[u, t]) / math.sqrt(2)
        if special.chdtrc(len(z), z @ z) > _UNLIKELY:
            continue
        skewness = np.mean((z / z.std()) ** 3) * math.sqrt(len(z) / 6)
        for sign in (1, -1):
            if sign * skewness > -_CLEAR and (linked := sign * z > _SUSPECT).any():
                linked &= sign * z > sign * z[linked].mean() / 2  # Strong links leave no doubt.
                here, there = np.r_[t[linked], u[linked]], np.r_[u[linked], t[linked]]
                weight = scale[source[here]] / scale[target[there]]
                yield Edges(source[here], places[there], 0 * here, weight, np.array([name]))


def _shifted(account: Account, series: list[Integers], moments: Moments) -> Iterator[Account]:
    """The same fit with its least or its greatest link taken for the level of the hidden field.

    A constant can move between that field and all the links from one group to another. Only the
    pairs that are not linked fix it, so they must be more than a few, and the majority.
    """
    equations, scale = account.equations, moments.completed.encoder.scale
    terms, y = equations.terms, equations.outcomes
    for source, target in itertools.product(series, series):
        if not len(places := np.flatnonzero(np.isin(y, target))):
            continue
        block = separate(source[:, None], places)
        apart, sizes = (target[:, None] != y[places]).ravel(), scale[block.t] / scale[y[block.u]]
        links = (equations.jacobian[block.t * len(y) + block.u] / sizes[:, None]).tocsr()[apart]
        values = links @ equations.coefficients
        for k in (values.argmin(), values.argmax()):
            link, level = links[[k]].toarray()[0], values[k]
            before, after = (np.sum(np.abs(values - by) > abs(level) / 2) for by in (0, level))
            clear = level**2 * moments.units > 4 * link @ equations.bread @ link
            if not clear or after > max(before, _FEW):
                continue
            shifted = terms
            for label in np.flatnonzero(link):
                shift = np.full(len(sizes), label), -link[label] * sizes, terms.names[:0]
                shifted = shifted.joined(Edges(block.t, block.u, *shift))
            moved = replace(equations, terms=shifted)
            if is_stable(moved.slopes(moved.coefficients)[y]):
                yield replace(account, equations=moved)


@dataclass(frozen=True)
class _Search:
    """A candidate's name is its place in `lengths`, which is its penalty beyond BIC's."""

    candidates: Edges
    lengths: Floats
    nearest: Integers
    """Those always tried: spillovers to the next site or the last, and networks that show."""
    sites: int

    def penalties(self, system: System, names: Integers) -> Floats:
        return np.where(names < 0, 0, math.log(system.moments.units) + self.lengths[names.clip(0)])

    def score(self, system: System) -> float:
        """BIC. A fit that runs off towards a Λ that never dies away has none.

        A Λ that multiplies effects pays for its log: the hidden field leaves that gain untested.
        """
        if system.decrement > NEAR:
            return math.inf
        gain = -2 * math.log(min(np.linalg.eigvals(system.kept).real.min(), 1))
        return system.noise[1] + gain + float(self.penalties(system, system.terms.names).sum())

    def margin(self, system: System) -> float:
        """A fit that needs one link more than the best cannot be ruled out."""
        return math.log(system.moments.units) + 2 * math.log(self.sites) + 2

    def plausible(self, system: System) -> list[System]:
        """Each fit met on the way to the best, and that with a spillover more or a link less."""
        met = [system]
        while wider := [self.refit(system, system.terms | each) for each in self.additions(system)]:
            met += [*wider, better := self.pruned(min(wider, key=self.score))]
            if self.score(better) >= self.score(system) - _ROUGH:
                break
            system = better
        terms, places = system.terms, np.flatnonzero(system.terms.names >= 0)
        met += [self.refit(system, terms | self.named([name])) for name in self.nearest]
        worth = system.coefficients[places] ** 2 / system.curvature.inverse().diagonal()[places]
        weakest = terms.names[places[np.argsort(worth)[:_REFITTED]], None]
        met += [self.refit(system, terms.without(name)) for name in weakest]
        return list({frozenset(each.terms.names): each for each in met}.values())

    def refit(self, system: System, terms: Edges) -> System:
        advance()
        return system.with_terms(terms).fitted(_ROUGH)

    def with_near_spillovers(self, system: System) -> System:
        """Without those beyond the next site, which may be only part of their network."""
        design, terms = system.moments.completed, system.terms
        moved = design.varying(design.roles.interventions.names)
        names = terms.names[terms.label[np.isin(terms.t, moved)]]
        far = names[(names >= 0) & (self.lengths[names.clip(0)] > 0)]
        return system.with_terms(terms.without(far))

    def named(self, names: list[int] | Integers) -> Edges:
        return self.candidates.select(np.isin(self.candidates.names, names))

    def additions(self, system: System) -> list[Edges]:
        """By score tests: each of the best few alone, and all that forward selection takes."""
        absent = self.candidates.without(system.terms.names)
        rough = system.gradient(absent) ** 2 / system.rough_information(absent).clip(1e-300)
        ranked = np.argsort(-rough / self.penalties(system, absent.names), kind="stable")
        names = np.sort(absent.names[ranked[: _SCREENED + 2 * self.sites]])
        wider, known = system.terms | self.named(names), len(system.terms)
        gradient, information = system.gradient(wider), system.information(wider)
        explained = system.curvature.solve(information[:known, known:]).T
        gradient = gradient[known:] - explained @ gradient[:known]
        least = _REDUNDANT * information.diagonal()[known:]
        information = information[known:, known:] - explained @ information[:known, known:]
        penalties, chosen = self.penalties(system, names), []
        alone: list[list[int]] = []
        for _ in names:
            left = information.diagonal()
            tests = (gradient**2 / np.where(left > least, left, np.inf)).round(6)
            order = np.argsort(penalties - tests, kind="stable")
            if not len(order := order[(tests > penalties)[order]]):
                break
            # Two patterns may be one and the same.
            distinct = order[np.sort(np.unique(tests[order], return_index=True)[1])]
            alone = alone or names[distinct[:_REFITTED], None].tolist()
            chosen.append(names[best := order[0]])
            slopes = information[best] / left[best]
            gradient = gradient - slopes * gradient[best]
            information = information - np.outer(slopes, information[best])
        return [self.named(each) for each in alone + [chosen] * (len(chosen) > 1)]

    def pruned(self, system: System) -> System:
        kept: Booleans = system.terms.names < 0
        free = np.flatnonzero(~kept)
        covariance = system.curvature.inverse()[np.ix_(free, free)]
        needed = self.penalties(system, system.terms.names[free])
        kept[free] = drop_in_turn(system.coefficients[free], covariance, needed)
        if kept.all():
            return system
        return min(system, self.refit(system, system.terms.select(kept)), key=self.score)


def _candidates(
    moments: Moments, series: list[Integers], outcomes: Integers, factors: int
) -> tuple[Edges, Floats, Integers]:
    """Each pays for saying which it is, and its entries are equal in the user's units."""
    design, sites, p = moments.completed, len(series[0]), len(moments.products)
    encoder, place = design.encoder, np.full(p, -1)
    place[outcomes] = np.arange(len(outcomes))
    moved = encoder.positions(design.roles.interventions.names)
    # A covariate of the whole unit, or a hidden field, may act more at one site.
    loose = np.setdiff1d(np.flatnonzero(~encoder.constant), np.concatenate(series))
    terms = separate(np.r_[loose, p + np.arange(factors)][:, None], place[outcomes])
    lengths, nearest = [2 * math.log(sites)] * len(terms), []
    couplings = np.zeros((p, p))
    couplings[np.ix_(outcomes, outcomes)] = _couplings(moments, outcomes)
    for source, target in itertools.product(series, series):
        pairs = np.outer(~encoder.constant[source], place[target] >= 0) & ~np.eye(sites, dtype=bool)
        if not pairs.any() or (source is not target and (place[source] >= 0).any()):
            continue
        here, there = np.nonzero(pairs)
        t, u, along = source[here], target[there], there - here
        weight = encoder.scale[t] / encoder.scale[u]
        around = (along + sites // 2) % sites - sites // 2
        pair = np.minimum(here, there) * sites + np.maximum(here, there)
        # At one offset, on a line or a ring; or between two sites. Both ways, or one.
        patterns = [(key, np.abs(key)) for key in (np.abs(along), np.abs(around), along, around)]
        patterns += [(key, np.full(len(t), sites)) for key in (pair, here * sites + there)]
        noise = couplings[target[here], u]
        for key, choices in patterns:
            keys, first, label = np.unique(key, return_index=True, return_inverse=True)
            names = len(lengths) + np.arange(len(keys))
            links = Edges(t, place[u], label, weight / weight.mean(), names)
            lengths += (2 * np.log(choices[first])).tolist()
            if source is target:  # What spreads an effect spreads noise too.
                chance = _CLEAR**2 * links.sizes * (1 - (links.sizes - 1) / len(t))
                links = links.select(links.total(noise - noise.mean()) ** 2 > chance)
            elif key is along and source[0] in moved:
                nearest += names[np.abs(keys) == 1].tolist()
            terms |= links
        shown = [] if source[0] not in moved else spillover_networks(design, source, target)
        networks = [*(linked[here, there] for linked in shown), *_networks(noise)]
        tried = len(networks) if source is target and len(t) <= _FEW else len(shown)
        nearest += range(len(lengths), len(lengths) + tried)
        for signs in networks:
            at, name = np.flatnonzero(signs), np.array([len(lengths)])
            terms |= Edges(t[at], place[u[at]], 0 * at, (weight * signs)[at], name)
            lengths.append(2 * math.log(sites))
    return terms, np.array(lengths), np.array(nearest, np.int64)


def _couplings(moments: Moments, outcomes: Integers) -> Floats:
    """Those of the outcomes' noise, over their typical standard error."""
    products, scale = moments.products, moments.completed.encoder.scale[outcomes]
    residuals = partialled(products, outcomes, np.setdiff1d(np.arange(len(products)), outcomes))
    precision = np.linalg.pinv(residuals.T @ products @ residuals) / scale / scale[:, None]
    spare = max(moments.units - len(products), 0)
    return -precision / max(precision.diagonal().mean(), 1e-100) * math.sqrt(spare)


def _networks(couplings: Floats) -> Floats:
    """The signs of the couplings that stand out, for each level that the hidden field may have.

    Of two that fit alike, the one with positive couplings comes first.
    """
    levels = np.quantile(couplings, [0, 0.5, 1], method="lower")[:, None]
    for _ in range(_MEAN_SHIFTS):
        near = np.abs(couplings - levels) < _CLEAR
        levels = (near @ couplings / near.sum(axis=1))[:, None]
    counts = (~near).sum(axis=1)
    signs = np.sign(couplings - levels) * ~near
    return np.unique(signs[(counts > 0) & (counts <= max(len(couplings) / 2, _FEW - 1))], axis=0)[
        ::-1
    ]
