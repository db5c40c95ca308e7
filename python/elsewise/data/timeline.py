"""From a column of times to whole periods."""

from __future__ import annotations

import contextlib
import datetime as dt
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from elsewise.base.arrays import Floats, Integers

MOST_PERIODS = 2500
_SLACK = 0.02  # Of a step: months written as 2020.083 are still regular.
_HOLIDAYS = 4  # The most days in a row that are not worked.
_EPOCH = dt.datetime(1970, 1, 1)
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])", re.IGNORECASE)
_MONTH = re.compile(r"(\d{4})[-M](\d\d)")


@dataclass(frozen=True)
class Timeline:
    """Period t is the time at which `clock` reads origin + step · t."""

    name: Hashable
    clock: str
    origin: float
    step: float
    labels: tuple[str, ...]
    """How each period was written; empty for one that had no row."""
    categories: tuple[str, ...] = ()
    """The order of times that are only labels."""

    @classmethod
    def learn(
        cls, name: Hashable, times: Sequence[Any], categories: Sequence[Any] = ()
    ) -> Timeline:
        """From a column's distinct values. `categories` orders those that are mere labels."""
        moments = [_moment(time) for time in times]
        order = tuple(map(str, categories)) if any(m is None for m in moments) else ()
        clock = "category" if order else _choose_clock(name, times, moments)
        readings = _read(clock, times, moments, order)
        distinct = np.unique(readings)
        if len(distinct) < 2:
            raise ValueError(
                f"A panel needs at least two periods, but {name!r} has only one period, "
                f"{_label(times[0])}. For one row a unit, use `fit`."
            )
        if clock == "number":
            _refuse_calendar_codes(name, distinct)
        gaps = np.diff(distinct)
        least = 1.0 if order else gaps.min()
        step = (distinct[-1] - distinct[0]) / np.rint(gaps / least).sum()
        places = (readings - distinct[0]) / step
        count = round(places.max()) + 1
        if np.abs(places - np.rint(places)).max() > _SLACK or count > 2 * len(distinct):
            raise _irregular(name, times, readings)
        if count > MOST_PERIODS:
            raise ValueError(
                f"{name!r} spans {count} periods, but the limit is {MOST_PERIODS}. "
                "Use coarser periods, or count time from each unit's first row."
            )
        labels = dict(zip(np.rint(places).astype(int).tolist(), map(_label, times), strict=True))
        written = tuple(labels.get(t, "") for t in range(count))
        return cls(name, clock, float(distinct[0]), float(step), written, order)

    def __len__(self) -> int:
        return len(self.labels)

    def label(self, period: int) -> str:
        known = period < len(self) and self.labels[period]
        return known or f"period {period + 1}"

    def periods(self, times: Sequence[Any]) -> Integers:
        """The period of each time, which may lie after the last one."""
        readings = _read(self.clock, times, list(map(self._like_own, times)), self.categories)
        places = (readings - self.origin) / self.step
        if self.clock == "number" and len(times) > 1 and places.max() > len(self):
            own = self.origin + self.step * np.arange(len(self))
            _refuse_calendar_codes(self.name, np.union1d(own.round(6), readings))
        fits = (np.abs(places - np.rint(places)) <= _SLACK) & (places > -0.5)
        fits &= places < MOST_PERIODS - 0.5
        if not fits.all():
            raise ValueError(
                f"{times[int(np.argmin(fits))]!r} is not a period of {self.name!r}, which runs "
                f"{self.label(0)}, {self.label(1)}, ... to {self.labels[-1]}."
            )
        return np.rint(places).astype(np.int64)

    def later(self, time: Any, periods: int) -> Any:
        """So many periods after a number or a date, and of its type."""
        steps = self.step * periods
        if isinstance(time, int | float):
            return type(time)(round(time + steps, 9))
        if not isinstance(time, dt.date):
            raise ValueError(
                f"The table has no row for the period {periods} after {time!r}, and times of that "
                f"kind cannot be counted on. Make {self.name!r} numbers or dates, or add a row."
            )
        if self.clock == "second":
            zone, span = getattr(time, "tzinfo", None), dt.timedelta(seconds=steps)
            return (time.astimezone(dt.UTC) + span).astimezone(zone) if zone else time + span  # type: ignore[attr-defined]
        day: Any = np.datetime64(dt.date(time.year, time.month, time.day))
        if self.clock == "month":  # The last day of a month leads to the last of another.
            month = day.astype("M8[M]") + round(steps)
            length = 31 if (day + 1).item().day == 1 else time.day
            day = min(month.astype("M8[D]") + length, (month + 1).astype("M8[D]")) - 1
        elif self.clock == "weekday":
            day = np.busday_offset(day, round(steps))
        else:
            day += round(steps)
        return time.replace(*day.item().timetuple()[:3])

    def _like_own(self, time: Any) -> float | dt.datetime | None:
        """A year stands for its date among yearly dates. A time zone is never guessed."""
        moment = _moment(time)
        yearly = self.clock == "month" and not self.step % 12
        if yearly and isinstance(moment, float) and moment in range(1, 10_000):
            return dt.datetime(int(moment), (round(self.origin) - 1) % 12 + 1, 1)
        own = _moment(self.labels[0]) if self.clock == "second" else None
        if len({m.tzinfo is None for m in (own, moment) if isinstance(m, dt.datetime)}) > 1:
            raise ValueError(
                f"{time!r} is ambiguous among the times in {self.name!r}, which look like "
                f"{self.labels[0]}. Give a time zone to both or to neither."
            )
        return moment


def _moment(time: Any) -> float | dt.datetime | None:
    """A number or a date, or None if the time is neither."""
    if isinstance(time, str):
        return _parse(time.strip())
    if isinstance(time, np.datetime64 | np.timedelta64):
        time = time.astype(f"{time.dtype.char}8[us]").item()
    if isinstance(time, Real | Decimal | np.bool_):
        return float(time) if math.isfinite(time) else None
    if isinstance(time, dt.timedelta):
        return time.total_seconds()
    if isinstance(time, dt.date):
        return time if isinstance(time, dt.datetime) else dt.datetime.combine(time, dt.time())
    return getattr(time, "start_time", None)  # A pandas Period.


def _parse(text: str) -> float | dt.datetime | None:
    """Only forms that can be read in one way: 03/04/2020 is not among them."""
    with contextlib.suppress(ValueError):
        return _moment(float(text))
    with contextlib.suppress(ValueError):
        if match := _QUARTER.fullmatch(text):
            return dt.datetime(int(match[1]), 3 * int(match[2]) - 2, 1)
        if match := _MONTH.fullmatch(text):
            return dt.datetime(int(match[1]), int(match[2]), 1)
        return dt.datetime.fromisoformat(text)
    return None


def _choose_clock(name: Hashable, times: Sequence[Any], moments: list[Any]) -> str:
    if all(isinstance(moment, float) for moment in moments):
        return "number"
    for time, moment in zip(times, moments, strict=True):
        if not isinstance(moment, dt.datetime):
            raise ValueError(
                f"The times in {name!r} are ambiguous: {time!r} has no certain place among them. "
                "Give numbers, dates, periods, ISO text such as '2020-03-04', or an ordered "
                "categorical, and only one of these."
            )
    if len({moment.time() for moment in moments}) > 1:
        return "second"
    # A fixed day of the month, which a short month cuts to its last day.
    day = max(moment.day for moment in moments)
    if all(m.day == day or (m.date() + dt.timedelta(days=1)).day == 1 for m in moments):
        return "month"
    # Each month's first or last working day.
    if len({(m.year, m.month) for m in moments}) == len(moments) and (
        day <= _HOLIDAYS + 1 or all((m + dt.timedelta(_HOLIDAYS + 1)).day < m.day for m in moments)
    ):
        return "month"
    days = np.unique(_read("day", times, moments, ()))
    weekdays_only = all(moment.weekday() < 5 for moment in moments)
    if weekdays_only and days[-1] - days[0] >= 14 and np.diff(days).min() == 1:
        return "weekday"
    return "day"


def _read(
    clock: str, times: Sequence[Any], moments: list[Any], categories: tuple[str, ...]
) -> Floats:
    """NaN where a time is of another kind than the clock reads."""
    if clock == "category":
        places = {category: place for place, category in enumerate(categories)}
        return np.array([places.get(str(time), np.nan) for time in times], float)
    return np.array([_reading(clock, moment) for moment in moments], float)


def _reading(clock: str, moment: float | dt.datetime | None) -> float:
    if not isinstance(moment, dt.datetime):
        return moment if clock == "number" and moment is not None else math.nan
    if clock == "second":
        return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    if clock == "weekday":
        weeks, weekday = divmod(moment.toordinal() - 1, 7)
        return 5 * weeks + weekday if weekday < 5 else math.nan
    calendar = {"month": 12 * moment.year + moment.month, "day": moment.toordinal()}
    return calendar.get(clock, math.nan)


def _label(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def _refuse_calendar_codes(name: Hashable, distinct: Floats) -> None:
    """Such as 201852, 2018.4 or 0959, whose last digits start again well before they run out.

    They cannot be read without a guess: 201812 may be a month or a week, of a year with 52 or 53.
    """
    decimals = next((d for d in range(4) if np.array_equal(distinct.round(d), distinct)), None)
    if decimals is None or len(distinct) < 3:
        return
    digits = np.rint(distinct * 10**decimals)
    gaps = np.diff(digits)
    # Plain years and counts often skip a few at the turn of a ten, so one digit needs a year.
    for base in (10, 100, 1000, 10_000)[int(not 18_000 < digits[0] < 22_000) :]:
        turns = np.diff(digits // base) > 0
        if turns.any() and gaps[turns].min() >= max(0.4 * base, 3 * gaps.min()):
            before, after = (f"{value:.15g}" for value in distinct[turns.argmax() :][:2])
            raise ValueError(
                f"The times in {name!r} are irregular: they jump from {before} to {after}, like "
                "calendar codes such as a year and a week. Turn them into dates, or number the "
                "periods. If the periods between do exist, give one of them a row."
            )


def _irregular(name: Hashable, times: Sequence[Any], readings: Floats) -> ValueError:
    distinct, first = np.unique(readings, return_index=True)
    gaps = np.diff(distinct)
    multiples = gaps / gaps.min()
    misfit = np.abs(multiples - np.rint(multiples))
    odd = misfit.argmax() if misfit.max() > _SLACK else gaps.argmax()
    near, far = (
        f"{_label(times[first[k]])} to {_label(times[first[k + 1]])}" for k in (gaps.argmin(), odd)
    )
    return ValueError(
        f"The times in {name!r} are irregular: one step goes from {near} and another from {far}. "
        "Periods must be evenly spaced, and at least half of them must have a row. Round the "
        "times to a regular spacing, or number the periods. Local days that are stored as UTC "
        "move when the clocks change, so convert those to their own time zone."
    )
