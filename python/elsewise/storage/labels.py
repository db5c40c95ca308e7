"""The values that name columns, units and categories, as a kind and a few plain parts."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np


def split_label(value: object) -> tuple[str, list[Any]]:
    """The parts may be labels in turn. Subclasses come before their bases."""
    if pd := nw.dependencies.get_pandas():
        if value is pd.NA or value is pd.NaT:
            return "pandas.NA" if value is pd.NA else "pandas.NaT", []
        if isinstance(value, pd.Timestamp):
            return "pandas.Timestamp", [value.to_datetime64(), value.tzinfo]
        if isinstance(value, pd.Timedelta):
            return "pandas.Timedelta", [value.to_timedelta64()]
        if isinstance(value, pd.Period):
            return "pandas.Period", [value.ordinal, value.freqstr]
        if isinstance(value, pd.Interval):
            return "pandas.Interval", [value.left, value.right, value.closed]
    match value:
        case np.number() | np.bool_() | np.datetime64():
            return "numpy", [value.dtype.str, value.tobytes().hex()]
        case float():
            return "float", [repr(value)]
        case bytes():
            return "bytes", [value.hex()]
        case Decimal():
            return "decimal", [str(value)]
        case UUID():
            return "uuid", [str(value)]
        case dt.datetime() | dt.time():
            kind = "time" if isinstance(value, dt.time) else "datetime"
            return kind, [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]
        case dt.date():
            return "date", [value.isoformat()]
        case dt.timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case dt.tzinfo() if name := getattr(value, "key", None) or getattr(value, "zone", None):
            return "zone", [name]
        case dt.tzinfo() if value.utcoffset(None) is not None:
            return "offset", [value.utcoffset(None)]
    raise TypeError(f"a file cannot hold values of type {type(value).__name__}")


def _pandas() -> Any:
    import pandas

    return pandas


def _timestamp(instant: np.datetime64, zone: dt.tzinfo | None) -> Any:
    stamp = _pandas().Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _clock(kind: Any) -> Callable[..., Any]:
    return lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


JOIN_LABEL: dict[str, Callable[..., Any]] = {
    "numpy": lambda dtype, digits: np.frombuffer(bytes.fromhex(digits), dtype)[0],
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "uuid": UUID,
    "datetime": _clock(dt.datetime),
    "time": _clock(dt.time),
    "date": dt.date.fromisoformat,
    "timedelta": dt.timedelta,
    "zone": ZoneInfo,
    "offset": dt.timezone,
    "pandas.NA": lambda: _pandas().NA,
    "pandas.NaT": lambda: _pandas().NaT,
    "pandas.Timestamp": _timestamp,
    "pandas.Timedelta": lambda span: _pandas().Timedelta(span),
    "pandas.Period": lambda ordinal, step: _pandas().Period(ordinal=ordinal, freq=step),
    "pandas.Interval": lambda *parts: _pandas().Interval(*parts),
}
