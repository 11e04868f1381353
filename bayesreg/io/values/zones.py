"""Time zones.

A column with a zone is held as naive wall-clock times in that zone, so that its values can be shown, stored
and given back as new rows, where a time without a zone is in the column's zone. In the hour that repeats
when daylight saving time ends, the lowest bit of the microsecond holds `datetime.fold`.
"""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

# The zone of times that have several UTC offsets and no zone name. They are held in UTC.
MIXED_OFFSETS = "UTC (mixed offsets)"

_MICROSECONDS = "datetime64[us]"
_OFFSET = re.compile(r"(?i):\d\d(?:[.,]\d+)?(?: ?[AP]M)? ?(?:Z|UTC|GMT|(?:UTC)?([+-]\d\d):?(\d\d)?)$")


def get_tzinfo(zone: str) -> datetime.tzinfo:
    """Return the zone with this IANA name, or with a name such as "UTC+09:00"."""
    if zone == MIXED_OFFSETS:
        return datetime.timezone(datetime.timedelta(0), MIXED_OFFSETS)
    if zone == "UTC":
        return datetime.UTC
    if re.fullmatch(r"UTC[+-][\d:]+", zone):
        return datetime.timezone(datetime.datetime.strptime(zone, "UTC%z").utcoffset())  # type: ignore[arg-type]
    return ZoneInfo(zone)


def get_zone(dates: Any) -> str | None:
    """Return the name of the zone of `dates` for `get_tzinfo`, or None if they are naive."""
    if (tzinfo := getattr(dates.dtype, "tz", None)) is None:
        return None
    if str(tzinfo) != MIXED_OFFSETS and (offset := tzinfo.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    name = str(tzinfo).rpartition("zoneinfo/")[2].removesuffix("')")  # dateutil shows a file's path
    with suppress(KeyError, ValueError, OSError):
        return str(get_tzinfo(name))
    return MIXED_OFFSETS


def merge_zones(zones: Iterable[str | None]) -> str | None:
    """Return the zone of a column whose parts have these zones."""
    distinct_zones = set(zones) - {None}
    return MIXED_OFFSETS if len(distinct_zones) > 1 else next(iter(distinct_zones), None)


def parse_zones(cells: Sequence[str]) -> list[str | None]:
    """Return the zone of the UTC offset that ends each cell, or None for a cell without one."""

    def format_zone(match: re.Match[str]) -> str:
        offset = f"{match[1] or '+00'}:{match[2] or '00'}"
        return "UTC" if offset[1:] == "00:00" else f"UTC{offset}"

    return [match and format_zone(match) for match in map(_OFFSET.search, cells)]


def to_instants(wall_clock: Any, zone: str | None) -> np.ndarray:
    """Return naive times in `zone` as naive times in UTC. A time that the clocks skip moves forward."""
    times = np.asarray(wall_clock, _MICROSECONDS)
    if zone in (None, "UTC", MIXED_OFFSETS):
        return times
    first, second = _iter_instants(times, str(zone))
    has_fold = (first != second) & ~np.isnat(times) & (times.view(np.int64) % 2 == 1)
    return np.where(has_fold, second - np.timedelta64(1, "us"), first)


def to_wall_clock(instants: Any, zone: str | None) -> np.ndarray:
    """Return naive times in UTC as naive times in `zone`: the inverse of `to_instants`."""
    instants = np.asarray(instants, _MICROSECONDS)
    if zone in (None, "UTC", MIXED_OFFSETS):
        return instants
    times = np.array(attach_zone(instants, str(zone)).tz_localize(None), _MICROSECONDS)
    first, second = _iter_instants(times, str(zone))
    repeated = (first != second) & ~np.isnat(times)
    ticks = times.view(np.int64)
    ticks[repeated] = ticks[repeated] // 2 * 2 + (instants == second)[repeated]
    return times


def attach_zone(instants: np.ndarray, zone: str) -> Any:
    """Return naive times in UTC as a pandas array in `zone`."""
    return pd.DatetimeIndex(instants).tz_localize("UTC").tz_convert(get_tzinfo(zone)).array


def strip_zone(dates: Any, zone: str | None) -> np.ndarray:
    """Return `dates` as wall-clock times in `zone`. Naive ones are taken to be that already."""
    return dates if get_zone(dates) is None else to_wall_clock(dates.tz_convert(None), zone)


def apply_zone(dates: Any, zone: str | None) -> Any:
    """Return `dates` converted to `zone`, or localized if they are naive. None leaves them as they are."""
    if zone is None:
        return dates
    return attach_zone(to_instants(strip_zone(dates, zone), zone), zone)


def _iter_instants(times: np.ndarray, zone: str) -> Iterator[np.ndarray]:
    """Yield `times` in UTC twice: with ambiguous times at their first occurrence, then at their second."""
    for is_first in np.full(len(times), True), np.full(len(times), False):
        index = pd.DatetimeIndex(times).tz_localize(get_tzinfo(zone), is_first, nonexistent="shift_forward")
        yield np.asarray(index.tz_convert(None), _MICROSECONDS)
