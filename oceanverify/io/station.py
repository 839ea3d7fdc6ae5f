"""What a file says of its station only in global attributes, or in the preamble of a table."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oceanverify.cf.units import conversion

_OF_STATION = r"((station|site|nominal|platform|mooring|buoy|deployment)_)?"
_DEGREES = r"(_(decimal_)?deg(rees)?|_dd)?"
COORDINATES = {
    "latitude": (rf"{_OF_STATION}lat(itude)?{_DEGREES}", "geospatial_lat", "s"),
    "longitude": (rf"{_OF_STATION}lon(g|gitude)?{_DEGREES}", "geospatial_lon", "w"),
}
# `water_depth` is that of the bed, and `depth_water` is PANGAEA's name for that of the sample.
SENSOR_DEPTH = (
    r"((sensor|inst(rument)?|logger|sampl(e|ing)|measurement|obs(ervation)?|nominal|ctd)"
    r"(_nominal)?_?dep(th)?"
    r"|depth(_water|_below_\w*surface|_of_(the_)?(sensor|sample|measurement|observation)))(_m)?"
)
# For each label of the points, the attributes that can give it, the best first.
LABELS = {
    "platform": (
        *("platform_code", "wmo_platform_code", "wmo_id", "platform_number", "platform_id"),
        *("station_id", "station_number", "station_name", "station", "mission_name", "platform"),
    ),
    "cycle": ("cycle_number", "cycle"),
    "track": ("pass_number", "track_number", "pass", "track"),
}
WATCH_CIRCLE = 0.02
"""Degrees. Bounds of the position that are this close are those of a mooring."""
_NUMBER = r"([-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)"
_ANGLE = rf"{_NUMBER}\s*(?:°|(?:decimal )?deg(?:rees?)?)?[ _]*([nsew]?)(?:orth|outh|ast|est)?"


class Station:
    """Each answer is None where the attributes do not give one."""

    def __init__(self, attrs: Mapping[str, object]) -> None:
        self.attrs = {key.lower(): value for key, value in attrs.items()}

    def _text(self, key: str) -> str:
        return str(self.attrs.get(key, "")).strip()

    def _matching(self, pattern: str) -> list[str]:
        return [self._text(key).lower() for key in self.attrs if re.fullmatch(pattern, key)]

    def _extent(self, prefix: str) -> tuple[float, float]:
        low, high = (
            pd.to_numeric(self._text(f"{prefix}_{end}"), "coerce") for end in ("min", "max")
        )
        return float(low), float(high)

    def degrees(self, kind: str) -> float | None:
        """The latitude or the longitude."""
        pattern, prefix, negative = COORDINATES[kind]
        for text in self._matching(pattern):
            if angle := re.fullmatch(_ANGLE, text):
                number = float(angle[1].replace(",", "."))
                if abs(number) <= (90 if kind == "latitude" else 360):
                    return -abs(number) if angle[2] == negative else number
        low, high = self._extent(prefix)
        return (low + high) / 2 if abs(high - low) <= WATCH_CIRCLE and abs(low) <= 360 else None

    def depth(self, may_be_water_depth: bool) -> float | None:
        """The depth of the sensor in metres. A sensor at the surface needs none.

        With `may_be_water_depth`, a plain `depth` is passed over: a wave buoy's is the bed's.
        """
        plain = [] if may_be_water_depth else self._matching("depth(_m)?")
        for text in (*self._matching(SENSOR_DEPTH), *plain):
            if length := re.fullmatch(rf"{_NUMBER}\s*([a-z]*)( below [\w ]*surface)?", text):
                number = abs(float(length[1].replace(",", ".")))
                return number * conversion(length[2] or "m", "m")[0] or None
        top, bottom = self.vertical_extent()
        return top if top == bottom and top else None

    def vertical_extent(self) -> tuple[float, float]:
        """In metres below the surface; NaN if it is not stated, or reaches into the air."""
        ends = np.array(self._extent("geospatial_vertical"))
        is_up = self._text("geospatial_vertical_positive").lower() == "up"
        if ends.max() > 0 and (is_up or ends.min() < 0):
            return np.nan, np.nan
        units = self._text("geospatial_vertical_units").lower()
        scale = conversion(units, "m")[0] if re.fullmatch("[ck]m|f(ee)?t", units) else 1
        top, bottom = np.sort(abs(ends) * scale)
        return top, bottom

    def leading_numbers(self, pattern: str) -> dict[str, float]:
        """The number that starts each attribute whose name matches."""
        found = {k: re.match(_NUMBER, self._text(k)) for k in self.attrs if re.match(pattern, k)}
        return {key: float(number[1].replace(",", ".")) for key, number in found.items() if number}

    def time(self) -> np.datetime64 | None:
        """The time of a single cast."""
        ends = [self._text(f"time_coverage_{end}") for end in ("start", "end")]
        texts = [self._text(key) for key in ("time", "datetime", "date_time", "start_time")]
        clocks = self._matching("((utc|gmt|start)_)?time(_utc|_gmt)?")
        texts.insert(0, " ".join([self._text("date"), *clocks[:1]]).upper().strip())
        start, end, *stated = (_date(text) for text in (*ends, *texts))
        if known := [date for date in stated if not np.isnat(date)]:
            return known[0]
        return start + (end - start) / 2 if end - start <= np.timedelta64(1, "D") else None

    def label(self, name: str) -> str | None:
        return next(filter(None, map(self._text, LABELS[name])), None)


def _date(text: str) -> np.datetime64:
    text = text.removesuffix("UTC").strip() if re.match(r"\d{4}-?\d\d-?\d\d", text) else ""
    date = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    return np.datetime64("NaT", "ns") if pd.isna(date) else date.tz_localize(None).to_datetime64()
