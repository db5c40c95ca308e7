"""Choosing a sampler that mixes, from the model alone, so that no unit's answer needs another's."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.errors import ConvergenceError
from elsewise.solve.samplers import Density, Enumeration, Gibbs, Sampler, Tempering

_QUICK = 2.0  # A relaxation time that costs too little to be worth improving on.
_MOST_SWEEPS = 64  # Past this lag, tempering is tried before longer chains.
_MOST_ROUNDS = 256
_LAST_RESORT_SWEEPS = 4096
_MOST_STATES = 2**13
_TRIAL_CHAINS = 1024
_FORGOTTEN = 0.2  # A correlation well clear of the noise among that many chains.
_COMPONENTS = 4


def choose_sampler(density: Density, typical_field: Floats) -> Sampler:
    """Gibbs sampling for as long as it needs; where that is long, enumeration or tempering."""
    radius = density.feedback
    if radius <= 1 - 1 / _QUICK:
        return Gibbs(density, 1 / (1 - radius) if radius > 0 else 0.0)
    # The field that centres every support is the one that balances modes against each other.
    balanced = -2 * density.coupling @ density.conditionals.supports.midpoints
    fields = [balanced, typical_field]
    gibbs = _timed(Gibbs(density), fields, _MOST_SWEEPS)
    if gibbs.relaxation <= _QUICK:
        return gibbs
    if density.states <= min(16 * gibbs.relaxation * len(balanced), _MOST_STATES):
        return Enumeration(density)
    if math.isfinite(gibbs.relaxation):
        return gibbs
    for sampler, limit in ((_ladder(density, radius), _MOST_ROUNDS), (gibbs, _LAST_RESORT_SWEEPS)):
        if math.isfinite((timed := _timed(sampler, fields, limit)).relaxation):
            return timed
    raise ConvergenceError(
        "The outcomes are so strongly coupled that neither tempering nor chains of "
        f"{_LAST_RESORT_SWEEPS} sweeps forget where they started, so no what-if can be trusted. "
        "Merge outcomes that nearly always agree, or put a `bound` on the couplings."
    )


def largest_deviations(density: Density) -> Floats:
    """About the most that each column's standard deviation can be, given the others."""
    table = density.conditionals.supports
    bell = np.maximum(-2 * density.coupling.diagonal(), 1e-12) ** -0.5
    # A plan can make a rare yes likely. Other columns keep about the spread they had: one.
    return np.where(table.binary, np.ptp(table.ends, axis=1) / 2, np.minimum(bell, 1))


def _ladder(density: Density, radius: float) -> Tempering:
    """Down to a power with no modes, in steps small enough that trades are often accepted."""
    span = math.log(max(1.25 * radius, 2))
    rungs = 1 + math.ceil(span * math.sqrt(len(density.supports)) / 1.5)
    return Tempering(density, powers=tuple(np.exp(np.linspace(0, -span, rungs)).tolist()))


def _timed(sampler: Gibbs | Tempering, fields: list[Floats], limit: int) -> Gibbs | Tempering:
    return replace(sampler, relaxation=max(_relaxation(sampler, f, limit) for f in fields))


def _relaxation(sampler: Gibbs | Tempering, field: Floats, limit: int) -> float:
    """Runs trial chains from scattered starts, doubling the lag until they forget their past."""
    table, width = sampler.density.conditionals.supports, len(field)
    keys, fields = np.arange(_TRIAL_CHAINS, dtype=np.uint64), np.tile(field, (_TRIAL_CHAINS, 1))
    generator = np.random.default_rng(0)
    # Chains range from all low to all high, so that some start in each mode of like values.
    high = generator.random(fields.shape) < np.linspace(0, 1, _TRIAL_CHAINS)[:, None]
    ends = np.where(table.gaussian[:, None], [-3, 3], table.ends)
    state = sampler.step(np.where(high, ends[:, 1], ends[:, 0]), keys, fields, 2, 0)
    for lag in (2**power for power in range(limit.bit_length())):
        before, state = state, sampler.step(state, keys, fields, lag, lag)
        # A ladder is judged as a whole: its first chain can change while no state is new.
        pair = (each.reshape(_TRIAL_CHAINS, -1, width).mean(axis=1) for each in (before, state))
        if (memory := _memory(*pair)) < _FORGOTTEN:
            return lag / -math.log(max(memory, _FORGOTTEN / 2))
    return math.inf


def _memory(before: Floats, after: Floats) -> float:
    """The largest correlation across chains, of a column or a leading principal component."""
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    axes = np.linalg.eigh(before.T @ before + after.T @ after)[1][:, -_COMPONENTS:]
    before, after = np.hstack([before, before @ axes]), np.hstack([after, after @ axes])
    spreads = before.std(axis=0) * after.std(axis=0)
    return float(((before * after).mean(axis=0) / np.maximum(spreads, 1e-9)).max())
