"""Finding axes, units, bounds and cell sizes by the CF conventions and common practice."""

from oceanverify.cf.axes import depth_in_metres, find_axis, is_datetime
from oceanverify.cf.geometry import attach_geometry, bounds_of, is_land_mask
from oceanverify.cf.units import conversion

__all__ = [
    "attach_geometry",
    "bounds_of",
    "conversion",
    "depth_in_metres",
    "find_axis",
    "is_datetime",
    "is_land_mask",
]
