"""Dates and times as days since 1970. In a time zone the days are UTC's, the clock its own."""

import datetime
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import DataError

_MICROSECONDS = 86_400_000_000  # in a day


def zone_name(zone: datetime.tzinfo | None) -> str | None:
    """A name under which pandas knows the zone, if it has one."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    offset = None if name else zone.utcoffset(None)
    return name if offset is None else str(datetime.timezone(offset))


def as_days(times: pd.DatetimeIndex) -> Floats:
    utc = times if times.tz is None else times.tz_convert(None)
    days: Floats = (utc.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    return days


def as_times(days: Floats, zone: str | None = None) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(np.round(days * _MICROSECONDS).astype("datetime64[us]"))
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def on_the_clock(days: Floats, zone: str | None) -> Floats:
    """What the zone's calendar and clock show at these moments."""
    return days if zone is None else as_days(as_times(days, zone).tz_localize(None))


def from_the_clock(days: Floats, zone: str | None) -> Floats:
    """The first moments at which the zone's calendar and clock have reached these readings."""
    if zone is None:
        return days
    summer = np.ones(len(days), bool)
    return as_days(as_times(days).tz_localize(zone, summer, nonexistent="shift_forward"))


def read_dates(labels: Sequence[str], name: str, zone: str | None = None) -> Floats:
    """Dates written as 2020-01-31, with or without a time. Those with no offset are in `zone`."""
    times = [_read_date(label, name) for label in labels]
    clocks = np.array([time.replace(tzinfo=None) for time in times], "datetime64[us]")
    days = from_the_clock(as_days(pd.DatetimeIndex(clocks)), zone)
    for position, time in enumerate(times):
        if zone is not None and time.tzinfo is not None:
            days[position] = time.timestamp() / 86_400
    return days


def _read_date(label: str, name: str) -> datetime.datetime:
    text = label.strip().removesuffix(" UTC") + ("Z" if label.endswith(" UTC") else "")
    try:
        if text[4:5] != "-":
            raise ValueError(label)
        return datetime.datetime.fromisoformat(text + "-01" if len(text) == 7 else text)
    except ValueError:
        raise DataError(
            f"{name} holds {label!r}, which is not a date written as 2020-01-31. "
            "Convert other forms with pd.to_datetime(..., format=...)."
        ) from None
