"""Three ways to draw from, and average over, exp(field·x + xᵀΘx), with a field for each row."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Keys
from elsewise.base.caching import cached_property
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import Family, Interval, SupportTable

_BURN_IN = 4  # Relaxation times, which leave under 2% of the start.
_SWEEPS_A_ROUND = 2
_WEAK_FEEDBACK = 0.5  # Beyond this, correcting means saves less than it costs.
_SERIES_TERMS = 4
_PIECE_CELLS = 2**17
_UNIFORM = Interval(0, 1)


@dataclass(frozen=True)
class Density:
    """All but the field. A support of None marks a constant column, which has no couplings."""

    supports: tuple[Family | None, ...]
    coupling: Floats
    table_weights: Floats

    @cached_property
    def conditionals(self) -> Conditionals:
        table = SupportTable.of(self.supports)
        return Conditionals.of(table, self.coupling, table_weights=self.table_weights)

    @cached_property
    def states(self) -> float:
        """How many values a row can take."""
        varying = [support for support in self.supports if support is not None]
        return math.prod(float(len(s.levels)) or math.inf for s in varying)

    @cached_property
    def links(self) -> Floats:
        """How each column moves the others' fields."""
        return 2 * (self.coupling - np.diag(self.coupling.diagonal()))

    @cached_property
    def feedback(self) -> float:
        """Dobrushin's bound, with each column at the field that centres it, where it is widest."""
        middle = self.conditionals.supports.midpoints[None]
        deviations = np.sqrt(self.variances(middle, -2 * middle @ self.coupling))
        return float(np.linalg.eigvalsh(np.abs(self.links) * deviations * deviations.T)[-1])

    def variances(self, x: Floats, fields: Floats) -> Floats:
        """Those of each cell, given the rest of its row."""
        chains = self.conditionals
        return chains.evaluate(x, offset=fields, wanted=["cell_curvature"]).cell_curvature

    def exponent(self, x: Floats) -> Floats:
        """xᵀΘx and the levels' base weights, along the last axis."""
        total = np.einsum("...t,...t->...", x @ self.coupling, x)
        for t in np.flatnonzero(self.conditionals.supports.tables):
            support = self.supports[t]
            assert support is not None
            tables, levels = support.tables(), np.array(support.levels)
            weights = self.table_weights[t, : len(tables)] @ tables
            total += np.interp(x[..., t], levels, weights)
        return total


@dataclass(frozen=True)
class Sampler(ABC):
    """A row's answer is fixed by its start, its field, its key and the seed."""

    density: Density
    relaxation: float = 0.0
    """The steps in which a chain forgets all but 1/e of its state; zero if there is no memory."""

    @abstractmethod
    def draw(self, start: Floats, keys: Keys, fields: Floats, *, seed: int) -> Floats: ...

    @abstractmethod
    def means(
        self, start: Floats, keys: Keys, fields: Floats, *, samples: int, seed: int
    ) -> Floats:
        """With about the accuracy of `samples` draws, however slowly a chain moves."""

    @abstractmethod
    def describe(self) -> str: ...

    @property
    def burn_in(self) -> int:
        return math.ceil(_BURN_IN * self.relaxation)

    def _averaged(self, samples: int) -> int:
        # Columns that are not coupled have their exact means after one sweep.
        return math.ceil(samples * max(1, self.relaxation / 2)) if self.relaxation else 1


@dataclass(frozen=True)
class Gibbs(Sampler):
    """A step is a sweep through the columns."""

    def describe(self) -> str:
        if not self.relaxation:
            return "The outcomes are not coupled to each other, so draws are exact"
        return "What-ifs come from Gibbs sampling"

    def step(self, state: Floats, keys: Keys, fields: Floats, steps: int, seed: int) -> Floats:
        chains = self.density.conditionals
        return chains.run_chains(state, keys, sweeps=steps, seed=seed, offset=fields)

    def draw(self, start: Floats, keys: Keys, fields: Floats, *, seed: int) -> Floats:
        return self.step(start, keys, fields, self.burn_in + 1, seed)

    def means(
        self, start: Floats, keys: Keys, fields: Floats, *, samples: int, seed: int
    ) -> Floats:
        costly = any(s and not (s.gaussian or s.discrete) for s in self.density.supports)
        if costly and self.relaxation and 0 < self.density.feedback <= _WEAK_FEEDBACK:
            return self._corrected_means(start, keys, fields, samples, seed)
        averaged = self._averaged(samples)
        return self.density.conditionals.run_chains(
            start, keys, sweeps=self.burn_in + averaged, averaged=averaged, seed=seed, offset=fields
        )

    def _corrected_means(
        self, start: Floats, keys: Keys, fields: Floats, samples: int, seed: int
    ) -> Floats:
        """As accurate from far fewer conditional means, which on an interval need a quadrature.

        The gap d between a state x's conditional means and x has mean zero, so x + A d is unbiased
        for any fixed A. With A = (I − 2VΘ)⁻¹, where V holds the conditional variances, it is exact
        if the means are linear in their fields. Only their curvature leaves noise, whose variance
        is below that of plain averaging by about the square of the density's `feedback`, or more.
        """
        density, chains = self.density, self.density.conditionals
        averaged = math.ceil(samples * density.feedback**2)
        state, states, gaps = start, np.zeros(fields.shape), np.zeros(fields.shape)
        for turn in range(averaged):
            state = self.step(state, keys, fields, 1 if turn else self.burn_in, seed * 2**24 + turn)
            states += state
            gaps += chains.evaluate(state, offset=fields, wanted=["cell_gradient"]).cell_gradient
        variances, correction = density.variances(start, fields), gaps
        for _ in range(_SERIES_TERMS):
            correction = gaps + variances * (correction @ density.links)
        return (states + correction) / averaged


@dataclass(frozen=True)
class Enumeration(Sampler):
    """Exact sums over every state."""

    def describe(self) -> str:
        return (
            f"Chains would mix slowly, so what-ifs are exact sums over {len(self._states)} states"
        )

    def draw(self, start: Floats, keys: Keys, fields: Floats, *, seed: int) -> Floats:
        uniform = Conditionals.of(SupportTable.of([_UNIFORM]), np.zeros((1, 1)))
        shares = uniform.run_chains(np.zeros((len(keys), 1)), keys, sweeps=1, seed=seed)
        drawn = np.empty(fields.shape)
        for piece, weights in self._weights(fields):
            totals = weights.cumsum(axis=1)
            drawn[piece] = self._states[(totals < shares[piece] * totals[:, -1:]).sum(axis=1)]
        return drawn

    def means(
        self, start: Floats, keys: Keys, fields: Floats, *, samples: int, seed: int
    ) -> Floats:
        means = np.empty(fields.shape)
        for piece, weights in self._weights(fields):
            means[piece] = weights @ self._states / weights.sum(axis=1, keepdims=True)
        return means

    def _weights(self, fields: Floats) -> Iterator[tuple[slice, Floats]]:
        rows = max(_PIECE_CELLS // len(self._states), 1)
        for first in range(0, len(fields), rows):
            piece = slice(first, first + rows)
            exponents = fields[piece] @ self._states.T + self._exponents
            exponents -= exponents.max(axis=1, keepdims=True)
            yield piece, np.exp(exponents, out=exponents)

    @cached_property
    def _states(self) -> Floats:
        levels = [s.levels if s else (0.0,) for s in self.density.supports]
        return np.array(list(itertools.product(*levels)))

    @cached_property
    def _exponents(self) -> Floats:
        return self.density.exponent(self._states)


@dataclass(frozen=True)
class Tempering(Sampler):
    """Parallel tempering: each row has a ladder of chains, on the density raised to `powers`.

    The last chain moves freely between modes, and neighbours trade states until they reach the
    first, whose power is one. A state here is (rows, powers, columns).
    """

    powers: tuple[float, ...] = (1.0,)

    def describe(self) -> str:
        return f"Plain chains would mix slowly, so they are tempered on {len(self.powers)} levels"

    def step(self, state: Floats, keys: Keys, fields: Floats, steps: int, seed: int) -> Floats:
        for latest in itertools.islice(self._rounds(state, keys, fields, seed), steps):
            state = latest
        return state

    def draw(self, start: Floats, keys: Keys, fields: Floats, *, seed: int) -> Floats:
        return self.step(start, keys, fields, self.burn_in + 1, seed)[:, 0]

    def means(
        self, start: Floats, keys: Keys, fields: Floats, *, samples: int, seed: int
    ) -> Floats:
        averaged, total = self._averaged(samples), np.zeros(fields.shape)
        rounds = self._rounds(start, keys, fields, seed)
        for state in itertools.islice(rounds, self.burn_in, self.burn_in + averaged):
            total += state[:, 0]
        return total / averaged

    def _rounds(self, state: Floats, keys: Keys, fields: Floats, seed: int) -> Iterator[Floats]:
        """Even and odd pairs take turns to trade, which carries a state along the ladder."""
        powers, (rows, width) = np.array(self.powers), fields.shape
        shape = rows, len(powers), width
        spare = np.zeros((rows, len(powers) // 2))
        ladder = np.broadcast_to(state.reshape(rows, -1, width), shape)
        x = np.hstack([ladder.reshape(rows, -1), spare])
        offset = np.hstack([np.kron(powers, fields), spare])
        for turn in itertools.count():
            x = self._ladder.run_chains(
                x, keys, sweeps=_SWEEPS_A_ROUND, seed=seed * 2**24 + turn, offset=offset
            )
            ladder, uniforms = x[:, : len(powers) * width].reshape(shape), x[:, -spare.shape[1] :]
            heights = self.density.exponent(ladder) + np.einsum("ikt,it->ik", ladder, fields)
            lower = np.arange(turn % 2, len(powers) - 1, 2)
            gains = -np.diff(powers)[lower] * np.diff(heights)[:, lower]
            row, pair = np.nonzero(uniforms[:, : len(lower)] < np.exp(np.minimum(gains, 0)))
            k = lower[pair]
            ladder[row, k], ladder[row, k + 1] = ladder[row, k + 1], ladder[row, k]
            yield ladder

    @cached_property
    def _ladder(self) -> Conditionals:
        """The chains side by side, then a uniform column for each trade."""
        density, trades = self.density, len(self.powers) // 2
        blocks = [sparse.csr_array(power * density.coupling) for power in self.powers]
        weights = np.kron(np.array(self.powers)[:, None], density.table_weights)
        return Conditionals.of(
            SupportTable.of(density.supports * len(self.powers) + (_UNIFORM,) * trades),
            sparse.block_diag([*blocks, sparse.csr_array((trades, trades))]),
            table_weights=np.pad(weights, ((0, trades), (0, 0))),
        )
