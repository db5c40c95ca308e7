"""Simulated tables for the manual, each with its truth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from elsewise.base.arguments import count
from elsewise.base.arrays import Floats
from elsewise.data.tables import new_frame

_BURN_IN, _WEEKS = 6, 12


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
        customer, week = np.indices((self.customers, _WEEKS)).reshape(2, -1)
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
        spend, coupon = np.zeros((2, _BURN_IN + _WEEKS, self.customers))
        spend[-1] = 25
        for t in range(len(spend)):
            last = spend[t - 1]
            coupon[t] = rng.random(self.customers) < expit(keenness - (last - 25) / 10)
            if plan is not None and t >= _BURN_IN + start:
                coupon[t] = plan(last) if callable(plan) else plan
            spend[t] = 15 + 0.4 * last + 3 * keenness + (2 + 6 * member) * coupon[t]
            spend[t] += rng.normal(0, 5, self.customers)
        return spend[_BURN_IN:], coupon[_BURN_IN:], member


def coupons(customers: int = 2000, *, seed: int = 0, library: str = "pandas") -> Coupons:
    """A shop's log of coupons, as a "pandas", "polars" or "pyarrow" `table`, and its `truth`."""
    if library not in ("pandas", "polars", "pyarrow"):
        raise ValueError(f'`library` must be "pandas", "polars" or "pyarrow", but got {library!r}.')
    return Coupons(count("customers", customers, least=1), count("seed", seed, least=0), library)
