"""CF's `cell_methods`: whether values are instants, means or extremes, along each axis."""

import re

from oceanverify.cf.units import Attributes

_EXTREMES_AND_SPREADS = ("maximum", "minimum", "range", "standard_deviation", "variance")


def cell_methods(attrs: Attributes) -> list[tuple[str, str]]:
    """Each axis with its method, in the order in which they were applied."""
    without_comments = re.sub(r"\([^)]*\)", " ", str(attrs.get("cell_methods", "")))
    return [
        (axis, method.lower())
        for axes, method in re.findall(r"((?:\w+\s*:\s*)+)(\w+)", without_comments)
        for axis in re.findall(r"\w+", axes)
    ]


def extremes_and_spreads(attrs: Attributes) -> tuple[str, ...]:
    """The methods that make values something else than what their standard name says."""
    methods = dict.fromkeys(method for _, method in cell_methods(attrs))
    return tuple(method for method in methods if method.startswith(_EXTREMES_AND_SPREADS))
