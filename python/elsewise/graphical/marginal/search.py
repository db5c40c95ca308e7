"""Choosing edges and rank by BIC.

Each round screens every absent edge by its score, takes one Newton step with the best of them in,
and then drops parameters one by one on that quadratic model, so that it costs a single refit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.caching import cached_property
from elsewise.data.design import Design
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.elimination import most_over_wald, worth_keeping
from elsewise.graphical.marginal.groups import first_network, neighbours, network_pools
from elsewise.graphical.marginal.hypotheses import Hypothesis
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.proposals import propose
from elsewise.graphical.marginal.starts import can_split, split_partial_correlations
from elsewise.graphical.marginal.trials import Trial
from elsewise.solve.curvature import Curvature
from elsewise.solve.smooth import Evaluation

MOST_FACTORS = 20
_MOST_ROUNDS = 30
_NOISE_A_LOADING = 3  # A needless factor gains about 2 for each loading.
_OPENING_ROUNDS = 2  # Enough to compare ranks, before edges pile up to stand in for a factor.


@dataclass(eq=False)
class Branch:
    """The search for edges at one rank. `gain` is how far the last round lowered the score."""

    trial: Trial
    score: float
    gain: float = math.inf
    rounds: int = 0


@dataclass(frozen=True)
class StructureSearch:
    design: Design
    hypothesis: Hypothesis
    diagonal: bool

    @cached_property
    def penalty(self) -> float:
        return math.log(self.design.units)

    @cached_property
    def single_penalty(self) -> float:
        """At least what the best of so many absent edges would gain by chance."""
        return max(self.penalty, 2 * math.log(max(self.hypothesis.allowed.sum() / 2, 1)))

    @cached_property
    def margin(self) -> float:
        """Fits this close to the best score cannot be ruled out, as with one parameter more."""
        return max(10, self.penalty + 2)

    def penalties(self, edges: Edges) -> Floats:
        penalties = np.where(edges.names < 0, self.penalty, self.single_penalty)
        # A network that the data suggested pays for saying which it is.
        places = -edges.names - first_network(self.design)
        penalties += np.where(places >= 0, 2 * np.log(2 + places.clip(0)), 0)
        penalties[: len(self.hypothesis.required)] = self.penalty
        return penalties

    def score(self, trial: Trial) -> float:
        """BIC. Each edge is in two conditionals, so the pseudo-likelihood's deviance is halved."""
        if not trial.normalisable:
            return math.inf
        layout = trial.layout
        factors = [len(layout.modelled) - j for j in range(layout.rank)]
        penalty = self.penalty * sum(factors) + self.penalties(layout.edges).sum()
        if factors and self.design.roles.proxies:
            # A missed confounder biases the effect, so the first factor need only satisfy AIC.
            penalty -= (self.penalty - 2) * factors[0]
        return self.design.units * trial.value + penalty

    def run(self, incumbent: float = math.inf) -> list[Branch]:
        """The best structure at each rank tried, best first. `incumbent` is a score to beat."""
        if self.design.pilot is not None:
            return self._with_links(self._confirm(replace(self, design=self.design.pilot).run()))
        hypothesis = self.hypothesis
        layout = Layout(
            self.design.supports, self.diagonal, hypothesis.basis, 0, hypothesis.required
        )
        ladder = [Trial.fit(self.design, layout)]
        splits = can_split(ladder[0], hypothesis)

        def from_components(rank: int) -> Branch:
            while len(ladder) <= rank:
                ladder.append(ladder[-1].with_factor())
            return self._open(ladder[rank])

        def opened(rank: int) -> Branch:
            if not (splits and rank):
                return from_components(rank)
            return self._open(split_partial_correlations(ladder[0], rank, self.single_penalty))

        branches = [opened(hypothesis.rank or 0)]
        while hypothesis.rank is None and self._has_room(layout, len(branches)):
            branches.append(opened(len(branches)))
            if branches[-1].score >= branches[-2].score and math.isfinite(branches[-2].score):
                break
        best = self._complete(branches, incumbent)[0]
        if splits and best.trial.layout.rank:
            second_opinion = from_components(best.trial.layout.rank)
            branches[branches.index(best)] = self._complete([best, second_opinion], incumbent)[0]
        return self._with_links(self._ranked(branches))

    def _with_links(self, branches: list[Branch]) -> list[Branch]:
        """Adds searches that start with neighbouring sites linked, or a network that shows.

        A constant can move from all of two groups' couplings into their hidden fields. On short
        rows that turns one sparse graph into another, which no single step would reach.
        """
        if not self.hypothesis.basis.size:
            return branches
        y, found = self.design.varying(self.design.roles.outcomes.names), []
        near = neighbours(self.design, self.hypothesis.pools)
        # A further factor may be imitating the network.
        plainest = min(branches, key=lambda branch: branch.trial.layout.rank)
        for links in (near, *network_pools(self.design)):
            if not (len(links) and self.hypothesis.allowed[links.t, links.u].all()):
                continue
            trial = (branches[0] if links is near else plainest).trial
            edges = trial.layout.edges
            apart = edges.select(edges.total(np.isin(edges.t, y) | np.isin(edges.u, y)) == 0)
            branch = self._open(trial.with_edges(self.hypothesis.required | apart | links))
            if {*branch.trial.layout.edges.names} != {*edges.names}:
                found.append(branch)
        return sorted(branches + found, key=lambda branch: branch.score)

    def _ranked(self, branches: list[Branch]) -> list[Branch]:
        """Best first, with a factor credited again for each edge that it makes needless.

        On short rows a few edges among the outcomes can imitate a factor for less than its penalty,
        and they multiply the effect. The fit that it overtakes so stays an alternative.
        """
        best = min(branches, key=lambda branch: branch.score)
        if self.design.roles.grouped:
            for branch in branches:
                spared = len(best.trial.layout.edges) - len(branch.trial.layout.edges)
                if branch.trial.layout.rank == best.trial.layout.rank + 1 and spared > 0:
                    branch.score = max(branch.score - self.penalty * spared, best.score - 1)
        return sorted(branches, key=lambda branch: branch.score)

    def _confirm(self, sampled: list[Branch]) -> list[Branch]:
        """Carries a sample's choice to all the units, which may show weaker edges.

        A missed confounder biases an effect, so there the next rank up is carried over as well, if
        it gained more on the sample than noise would.
        """
        assert self.design.pilot is not None
        best, branches = sampled[0], []
        rank, loadings = best.trial.layout.rank, len(best.trial.layout.modelled)
        allowance = (math.log(self.design.pilot.units) - _NOISE_A_LOADING) * loadings
        for branch in sampled:
            trial = branch.trial
            promising = trial.layout.rank == rank + 1 and branch.score - best.score < allowance
            if branch is best or (promising and self.design.roles.causal):
                whole = Trial.fit(self.design, trial.layout, trial.point, trial.curvature)
                branches.append(self._open(whole))
        return self._ranked(branches)

    def _complete(self, branches: list[Branch], incumbent: float) -> list[Branch]:
        """Runs each to its end, best first, unless it gains too slowly ever to catch up."""
        for branch in sorted(branches, key=lambda branch: branch.score):
            while branch.gain > 0 and branch.rounds < _MOST_ROUNDS:
                incumbent = min(incumbent, *(other.score for other in branches))
                if branch.score - incumbent > self.margin + 4 * branch.gain:
                    break
                self._advance(branch)
        return sorted(branches, key=lambda branch: branch.score)

    def _has_room(self, layout: Layout, rank: int) -> bool:
        """Whether so many factors would leave no more parameters than there are pairs."""
        p = len(layout.modelled)
        used = np.isin(layout.edges.t, layout.modelled) & np.isin(layout.edges.u, layout.modelled)
        taken = len(np.unique(layout.edges.label[used])) + len(layout.indices("covariance"))
        if self.design.roles.proxies:  # Covariates' free edges leave their loadings idle.
            taken = min(taken, 1)
        return (
            rank <= MOST_FACTORS and taken + p * rank - rank * (rank - 1) // 2 <= p * (p - 1) // 2
        )

    def _open(self, trial: Trial) -> Branch:
        branch = Branch(trial, self.score(trial))
        while branch.gain > 0 and branch.rounds < _OPENING_ROUNDS:
            self._advance(branch)
        return branch

    def _advance(self, branch: Branch) -> None:
        trial, required = branch.trial, len(self.hypothesis.required)
        branch.rounds, branch.gain = branch.rounds + 1, 0
        present = trial.layout.edges
        wider = replace(
            trial.layout,
            edges=present | propose(trial, self.hypothesis, self.single_penalty, self.penalty),
        )
        if len(wider.edges) == required:
            return
        objective = PooledLoss(self.design, wider)
        curvature, stepped, here = trial.curvature, trial.point, None
        if len(wider.edges) > len(present):
            point = wider.carry(trial.point, trial.layout)
            here = objective.evaluate(point, curvature=True)
            curvature = Curvature(here.hessian)
            stepped = point - curvature.solve(here.gradient)
        penalties = self.penalties(wider.edges)
        moves = trial.point[trial.layout.indices("edges")] * objective.edge_sizes[: len(present)]
        penalties[: len(present)] /= most_over_wald(2 * np.abs(moves))
        # If dropping does harm even so, the round is tried again with additions alone.
        for fixed in dict.fromkeys([required, len(present)]):
            kept = worth_keeping(objective, curvature, stepped, penalties, fixed)
            if kept[: len(present)].all() and not kept[len(present) :].any():
                return
            remaining = np.delete(np.arange(wider.size), wider.indices("edges")[~kept])
            known = None
            if here and kept[: len(present)].all():
                known = Evaluation(here.value, here.gradient[remaining])
            edges = wider.edges.select(kept)
            candidate = trial.with_edges(edges, curvature.restricted(remaining), known)
            if (score := self.score(candidate)) < branch.score:
                branch.trial, branch.score, branch.gain = candidate, score, branch.score - score
                return
