"""Understand each variable once, from ranked evidence, or refuse it.

`attach` writes what only a whole Dataset knows into coordinates. `description_of` then gives the
frozen `Description` of one variable, which is all that later steps read.
"""

from oceanverify.cf.quantity_table import QUANTITIES, Quantity, are_comparable, quantity_of
from oceanverify.description.attaching import attach, grid_variables, is_static
from oceanverify.description.axes import (
    axis_kind,
    bounds_of,
    find_axes,
    find_axis,
    is_named,
    is_pressure,
    stale_bounds,
)
from oceanverify.description.comparison import conversion_needed, rows_run_east, scorable
from oceanverify.description.declaring import DECLARE_KEYS, declare
from oceanverify.description.evidence import DescriptionError
from oceanverify.description.land import UnmarkedLand
from oceanverify.description.measures import measure_kind
from oceanverify.description.mesh import is_mesh_table
from oceanverify.description.ranges import PossibleRange, are_mislabelled
from oceanverify.description.report import describe
from oceanverify.description.resolved import Description, description_of
from oceanverify.description.times import Time, coverage_in
from oceanverify.description.vertical import SURFACE_LAYER, Vertical, depth_in_metres, level_depths

__all__ = [
    "DECLARE_KEYS",
    "QUANTITIES",
    "SURFACE_LAYER",
    "Description",
    "DescriptionError",
    "PossibleRange",
    "Quantity",
    "Time",
    "UnmarkedLand",
    "Vertical",
    "are_comparable",
    "are_mislabelled",
    "attach",
    "axis_kind",
    "bounds_of",
    "conversion_needed",
    "coverage_in",
    "declare",
    "depth_in_metres",
    "describe",
    "description_of",
    "find_axes",
    "find_axis",
    "grid_variables",
    "is_mesh_table",
    "is_named",
    "is_pressure",
    "is_static",
    "level_depths",
    "measure_kind",
    "quantity_of",
    "rows_run_east",
    "scorable",
    "stale_bounds",
]
