"""Simulated tables for the manual, each with its truth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from elsewise.base.arguments import count
from elsewise.base.arrays import Floats
from elsewise.base.caching import cached_property
from elsewise.data.tables import new_frame

_BURN_IN, _PERIODS = 6, 12


@dataclass(frozen=True)
class Coupons:
    """A shop's log of 12 weeks, with a row for each "customer" and "week".

    A "coupon" raises that week's "spend" by 2, or by 8 for a "member", and 40% of any week's spend
    carries over. Coupons go to keen customers, which the log does not show, and to those who have
    just spent little.
    """

    customers: int
    seed: int
    library: str

    @cached_property
    def table(self) -> Any:
        spend, coupon, member = self._run(None, 0)
        customer, week = np.indices((self.customers, _PERIODS)).reshape(2, -1)
        columns = {"customer": customer, "week": week + 1, "member": member[customer]}
        columns |= {"coupon": coupon.T.ravel().astype(int), "spend": spend.T.ravel()}
        return new_frame(columns, self.library)

    def truth(self, coupon: int | Callable[[Floats], Any], *, start: int = 1) -> Floats:
        """Each row's spend, had the shop followed this from the week `start` on.

        `coupon` is 0, 1, or a function from the last week's spend to either.
        """
        return self._run(coupon, count("start", start, least=1) - 1)[0].T.ravel()

    def _run(self, plan: Any, start: int) -> tuple[Floats, Floats, Any]:
        rng = np.random.default_rng(self.seed)
        keenness, member = rng.normal(size=self.customers), rng.binomial(1, 0.3, self.customers)
        spend, coupon = np.zeros((2, _BURN_IN + _PERIODS, self.customers))
        spend[-1] = 25
        for t in range(len(spend)):
            last = spend[t - 1]
            coupon[t] = rng.random(self.customers) < expit(keenness - (last - 25) / 10)
            if plan is not None and t >= _BURN_IN + start:
                coupon[t] = plan(last) if callable(plan) else plan
            spend[t] = 15 + 0.4 * last + 3 * keenness + (2 + 6 * member) * coupon[t]
            spend[t] += rng.normal(0, 5, self.customers)
        return spend[_BURN_IN:], coupon[_BURN_IN:], member


@dataclass(frozen=True)
class Clinic:
    """A clinic's records, with a row for each "patient" and "visit" up to the twelfth, or death.

    The marker "cd4" is measured first. Doctors are likelier to start "therapy" when it is low, and
    never stop it. Therapy raises later markers, and only through them lowers the chance of having
    "died" by the next visit. Frail patients, whom the records do not show, have lower markers and
    die sooner.
    """

    patients: int
    seed: int
    library: str

    @cached_property
    def table(self) -> Any:
        cd4, therapy, dead = (each.T for each in self._run(None, 0))
        kept = dead.cumsum(axis=1) <= 1
        patient, visit = np.nonzero(kept)
        columns = {"patient": patient, "visit": visit + 1, "cd4": cd4[kept]}
        columns |= {"therapy": therapy[kept].astype(int), "died": dead[kept].astype(int)}
        return new_frame(columns, self.library)

    def truth(self, therapy: int | Callable[[Floats], Any], *, start: int = 1) -> float:
        """The share who die by the last visit, of those alive at `start`, under this from then on.

        `therapy` says whether to start it: 0, 1, or a function from the visit's marker to either.
        """
        first = count("start", start, least=1) - 1
        dead = self._run(therapy, first)[2]
        return dead[-1, ~dead[:first].any(axis=0)].mean()

    def _run(self, plan: Any, start: int) -> tuple[Floats, Any, Any]:
        rng = np.random.default_rng(self.seed)
        frailty = rng.normal(size=self.patients)
        cd4 = np.zeros((_PERIODS, self.patients))
        therapy, dead = np.zeros((2, *cd4.shape), bool)
        cd4[-1] = 550 - 60 * frailty + rng.normal(0, 60, self.patients)
        for t in range(_PERIODS):
            cd4[t] = 90 + 0.75 * cd4[t - 1] - 15 * frailty + 50 * therapy[t - 1]
            cd4[t] += rng.normal(0, 40, self.patients)
            begins = rng.random(self.patients) < expit(-2.2 - (cd4[t] - 400) / 100)
            if plan is not None and t >= start:
                begins = np.asarray(plan(cd4[t]) if callable(plan) else plan, bool)
            therapy[t] = therapy[t - 1] | begins
            hazard = expit(-3.6 - (cd4[t] - 400) / 120 + 0.3 * frailty)
            dead[t] = dead[t - 1] | (rng.random(self.patients) < hazard)
        return cd4, therapy, dead


def coupons(customers: int = 2000, *, seed: int = 0, library: str = "pandas") -> Coupons:
    """A shop's log of coupons, as a "pandas", "polars" or "pyarrow" `table`, and its `truth`."""
    return Coupons(count("customers", customers, least=1), *_checked(seed, library))


def clinic(patients: int = 3000, *, seed: int = 0, library: str = "pandas") -> Clinic:
    """A clinic's records, as a "pandas", "polars" or "pyarrow" `table`, and their `truth`."""
    return Clinic(count("patients", patients, least=1), *_checked(seed, library))


def _checked(seed: int, library: str) -> tuple[int, str]:
    if library not in ("pandas", "polars", "pyarrow"):
        raise ValueError(f'`library` must be "pandas", "polars" or "pyarrow", but got {library!r}.')
    return count("seed", seed, least=0), library
