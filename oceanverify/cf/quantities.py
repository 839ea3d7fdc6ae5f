"""What a variable measures."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

# For each quantity: its standard names, and its usual names in files that give none.
_QUANTITIES = {
    "temperature": (
        r"(sea_(water|surface)(_\w+)?|surface)_temperature",
        r"temp(erature)?|thetao|tos|votemper|(analysed_)?sst|(water|sea_surface)_temp(erature)?|wtmp|t_an",
    ),
    "salinity": (
        r"sea_(water|surface)(_\w+)?_salinity",
        r"psal|salt|salinity|so|sos|sss|vosaline|s_an",
    ),
    "wave_height": (
        r"sea_surface_wave_significant_height",
        r"vhm0|hm0|hs|swh|significant_wave_height",
    ),
    "sea_level": (
        r"sea_surface_(height|elevation)\w*",
        r"zos|ssh|sla(_filtered)?|adt|surface_elevation",
    ),
}


def quantity_of(name: Hashable, attrs: Mapping[Any, Any]) -> str | None:
    standard_name = str(attrs.get("standard_name", ""))
    for quantity, (standard, usual) in _QUANTITIES.items():
        if (
            re.fullmatch(standard, standard_name)
            if standard_name
            else re.fullmatch(usual, str(name).lower().replace(" ", "_"))
        ):
            return quantity
    return standard_name or None
