"""The marginal method from end to end: search, polish, and measure the uncertainty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.graphical.estimate import Estimate, Parameters, is_normalisable
from elsewise.graphical.marginal.constrained import constrain
from elsewise.graphical.marginal.covariance import lifted, positive_span
from elsewise.graphical.marginal.elimination import without_weakest
from elsewise.graphical.marginal.groups import neighbours
from elsewise.graphical.marginal.hypotheses import Hypothesis, hypotheses
from elsewise.graphical.marginal.inference import MarginalEstimate
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.search import StructureSearch
from elsewise.graphical.marginal.shrinkage import shrunk
from elsewise.graphical.marginal.trials import Trial
from elsewise.solve.curvature import Curvature
from elsewise.solve.smooth import Minimum, Objective, minimise
from elsewise.spec.couplings import Graph, Sparse, Tied
from elsewise.spec.unit_fields import Subspace

_MOST_ALTERNATIVES = 8
_USUAL_STEPS, _VALLEY_STEPS = 60, 800
_CHEAP_CELLS = 2**29  # Summed over the steps.
_TOLERANCE = 1e-14  # Parameters to about 1e-7, on the scale of the standardised columns.


@dataclass(frozen=True)
class _Found:
    score: float
    trial: Trial
    search: StructureSearch


@dataclass(frozen=True)
class Choice:
    """A structure that the search chose, not yet polished."""

    trial: Trial
    hypothesis: Hypothesis
    notes: tuple[str, ...]


def fit_marginal(design: Design, options: Options) -> tuple[Estimate, ...]:
    choices = choose_structures(design, options)
    estimates = tuple(_finish(choice, options) for choice in choices)
    return constrain(estimates, design, choices[0].hypothesis, options)


def fit_nuisance(design: Design, hypothesis: Hypothesis, options: Options) -> Parameters:
    """A fit that no effect rests on, which may therefore stop anywhere along a flat valley."""
    trial = _ranked(design, [hypothesis], options)[0].trial
    minimum = _polish(design, PooledLoss(design, trial.layout), trial.point, trial.curvature)
    return trial.layout.parameters(lifted(design, trial.layout, minimum.point))


def choose_structures(design: Design, options: Options) -> list[Choice]:
    """The best fit; then, if an effect may be asked for, the others that fit about as well."""
    stated = hypotheses(design, options.unit_fields, options.couplings)
    best, *others = _ranked(design, stated, options)
    alternatives = _alternatives(best, others) if options.identifies(design.roles) else []
    return [_choose(each) for each in [best, *alternatives]]


def _ranked(design: Design, stated: list[Hypothesis], options: Options) -> list[_Found]:
    found: list[_Found] = []
    for hypothesis in stated:
        incumbent = min((each.score for each in found), default=math.inf)
        found += _search(design, hypothesis, options, incumbent)
    found.sort(key=lambda each: each.score)
    if not math.isfinite(found[0].score):
        raise ValueError(
            "The fitted coupling cannot be normalised: its block over the Real() columns is not "
            "negative definite. Allow more edges among them, or declare bounded supports."
        )
    return found


def _alternatives(best: _Found, others: list[_Found]) -> list[_Found]:
    """Spillovers to the next sites are often too weak for their penalty, yet move the effect."""
    search, edges = best.search, best.trial.layout.edges
    fewer = without_weakest(
        best.trial, len(search.hypothesis.required), search.penalty + search.margin
    )
    others += [_Found(search.score(t), t, search) for t in map(best.trial.with_edges, fewer)]
    alternatives = [each for each in others if each.score <= best.score + search.margin]
    if len(wider := edges | neighbours(search.design, search.hypothesis.pools)) > len(edges):
        alternatives.insert(0, replace(best, trial=best.trial.with_edges(wider)))
    return alternatives[:_MOST_ALTERNATIVES]


def _search(
    design: Design, hypothesis: Hypothesis, options: Options, incumbent: float
) -> list[_Found]:
    """Searches, narrowing the basis while a direction in it has a variance well below zero."""
    search = StructureSearch(design, hypothesis, options.diagonal)
    branches = search.run(incumbent)
    trial = branches[0].trial
    narrower = positive_span(design, trial.layout, lifted(design, trial.layout, trial.point))
    if narrower is None or trial.layout.rank:
        return [_Found(branch.score, branch.trial, search) for branch in branches]
    return _search(design, replace(hypothesis, basis=narrower), options, incumbent)


def _choose(found: _Found) -> Choice:
    hypothesis, flat = found.search.hypothesis, _flattened(found.trial)
    note = "The data show no curvature, so the diagonal is zero" if flat else ""
    return Choice(flat or found.trial, hypothesis, (hypothesis.note, note))


def _finish(choice: Choice, options: Options) -> MarginalEstimate:
    trial = choice.trial
    objective = PooledLoss(trial.design, trial.layout, options.loss)
    same_loss = options.loss == "pseudolikelihood"
    unpenalised = isinstance(options.couplings, Sparse) and options.couplings.penalty is None
    # An effect's standard error assumes unshrunk couplings.
    plain = not (trial.design.roles.causal or trial.design.roles.groups)
    if same_loss and unpenalised and plain and (prior := shrunk(trial)):
        estimate = _converge(*prior, None, options, [*choice.notes, "Doubtful edges are shrunk"])
        if is_normalisable(estimate.parameters.coupling, trial.design.supports.gaussian):
            return estimate
    if outcomes_decide(trial, options):
        estimate = _converge(
            replace(objective, directed=True), trial.point, None, options, choice.notes
        )
        if is_normalisable(estimate.parameters.coupling, trial.design.supports.gaussian):
            return estimate
    return _converge(
        objective, trial.point, trial.curvature if same_loss else None, options, choice.notes
    )


def outcomes_decide(trial: Trial, options: Options) -> bool:
    """Whether p(outcomes | the rest) can be fitted first, from their conditionals alone.

    An edge to an outcome is in two conditionals, and the other one biases the effect if it lacks
    an edge or meets a heavy tail. But it takes both to learn a factor or the variances of a given
    basis, and several discrete outcomes may say too little given one another.
    """
    design, layout = trial.design, trial.layout
    stated = isinstance(options.couplings, Graph | Tied) or isinstance(
        options.unit_fields, Subspace
    )
    if stated or options.loss != "pseudolikelihood" or not options.identifies(design.roles):
        return False
    continuous = design.continuous[design.varying(design.roles.outcomes.names)].tolist()
    return not layout.rank and (len(continuous) == 1 or any(continuous))


def _converge(
    objective: PooledLoss,
    start: Floats,
    curvature: Curvature | None,
    options: Options,
    notes: Sequence[str],
) -> MarginalEstimate:
    design = objective.design

    def solve(loss: Objective, start: Floats, curvature: Curvature | None) -> Minimum:
        minimum = _polish(design, loss, start, curvature)
        # A needless factor can creep along a flat valley for ever. A hundredth of a standard
        # error from the optimum is then near enough.
        if minimum.decrement > (near := 1e-4 / design.units):
            minimum = minimise(loss, minimum.point, tolerance=near)
        return minimum

    point, minima = objective.stages(start, solve, [curvature])
    point = lifted(design, objective.layout, point)
    decrement = sum(abs(minimum.decrement) for minimum in minima)
    converged = f"Converged: the Newton decrement is {decrement:.0e}"
    return MarginalEstimate.at(objective, point, options, [*notes, converged])


def _polish(design: Design, loss: Objective, start: Floats, curvature: Curvature | None) -> Minimum:
    """Takes enough steps to reach the end of a flat valley, where they are cheap.

    Rounding steers the path along one, so a fit that stops short depends on the rows' order.
    """
    cells = design.units * len(design.correlation)
    steps = min(max(_CHEAP_CELLS // cells, _USUAL_STEPS), _VALLEY_STEPS)
    return minimise(loss, start, tolerance=_TOLERANCE, curvature=curvature, enough_steps=steps)


def _flattened(trial: Trial) -> Trial | None:
    """The fit without a diagonal, if supports are bounded and it is worse only by chance.

    Each diagonal entry rests on one column alone, so a needless one is the noisiest entry of Θ.
    """
    layout, units = trial.layout, trial.design.units
    freedom = len(layout.free_curved) + len(layout.tabled[0])
    if not freedom or layout.supports.gaussian.any():
        return None
    flat = replace(layout, diagonal=False)
    start = np.delete(trial.point, np.r_[layout.spans["curvature"], layout.spans["tables"]])
    fitted = Trial.fit(trial.design, flat, start)
    chance = freedom + 3 * math.sqrt(2 * freedom)
    return fitted if 2 * units * (fitted.value - trial.value) < chance else None
