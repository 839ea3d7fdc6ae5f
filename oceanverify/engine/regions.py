"""Named regions, which may overlap."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import wrap_longitude

_ROUNDING = 2e-5  # degrees: an edge still holds a float32 coordinate that lies on it


class Regions:
    """Named regions to group by: `by=ov.Regions({"Nino 3.4": (-170, -120, -5, 5)})`.

    Each region is one of:

    - a box `(west, east, south, north)` or `{"lon": (west, east), "lat": (south, north)}`, edges
      included. It runs eastward from `west`, so `(160, -150, -5, 5)` crosses the date line.
    - a polygon, as a list of `(longitude, latitude)` corners. Edges are straight in longitude and
      latitude, and a jump of 270 degrees or more crosses the date line.
    - a boolean DataArray, True inside.

    Regions may overlap. Results gain a `region` dimension.
    """

    def __init__(self, regions: Mapping[str, Any] | None = None, /, **named: Any):
        self.shapes = {
            str(name): _shape(name, shape) for name, shape in {**(regions or {}), **named}.items()
        }
        if not self.shapes:
            raise ValueError(
                "Give at least one region, such as Regions(tropics=(0, 360, -20, 20))."
            )

    def __repr__(self) -> str:
        return f"Regions({', '.join(self.shapes)})"

    def describe(self) -> dict[str, Any]:
        """The definitions, as plain data."""
        return {
            name: "mask" if isinstance(shape, xr.DataArray) else shape.tolist()
            for name, shape in self.shapes.items()
        }

    def masks(
        self,
        position: Callable[[], tuple[xr.Variable, xr.Variable]],
        align: Callable[[xr.DataArray], xr.Variable],
    ) -> xr.Variable:
        """True inside, along `region`, given the pairs' longitude and latitude."""
        masks = [
            align(shape)
            if isinstance(shape, xr.DataArray)
            else (_in_box if shape.ndim == 1 else _in_polygon)(shape, *position())
            for shape in self.shapes.values()
        ]
        sizes = {dim: size for mask in masks for dim, size in mask.sizes.items()}
        return xr.Variable.concat([mask.set_dims(sizes) for mask in masks], "region")


def _shape(name: str, shape: Any) -> Any:
    if isinstance(shape, xr.DataArray):
        return shape
    try:
        if isinstance(shape, Mapping):
            sides = {"lon": (0, 360), "lat": (-90, 90)} | {key[:3]: v for key, v in shape.items()}
            shape = [edge for side in sides.values() for edge in side]
        numbers = np.array(shape, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if np.isfinite(numbers).all():
        if numbers.shape == (4,) and -90 <= numbers[2] <= numbers[3] <= 90:
            return numbers
        if numbers.shape[1:] == (2,) and len(numbers) >= 3 and abs(numbers[:, 1]).max() <= 90:
            return _unwrapped(name, numbers)
    raise ValueError(
        f"Region {name!r} is {shape!r}. Give a box (west, east, south, north) with latitudes rising"
        " within ±90, a list of (longitude, latitude) corners, or a boolean DataArray."
    )


def _unwrapped(name: str, corners: np.ndarray) -> np.ndarray:
    jumps = np.diff(corners[:, 0], append=corners[0, 0])
    if ((abs(jumps) > 180) & (abs(jumps) < 270)).any():
        raise ValueError(
            f"An edge of region {name!r} spans between 180 and 270 degrees, so it could go either"
            " way round. Add a corner halfway along it."
        )
    turns = np.where((abs(jumps) >= 270) & (abs(jumps) < 360), -360 * np.sign(jumps), 0)
    if turns.sum():
        raise ValueError(f"Region {name!r} circles a pole. Give it as a box or a mask.")
    corners[1:, 0] += np.cumsum(turns[:-1])
    return corners


def _in_box(box: np.ndarray, longitude: xr.Variable, latitude: xr.Variable) -> xr.Variable:
    west, east, south, north = box + _ROUNDING * np.array([-1, 1, -1, 1])
    width = east - west if east >= west else (east - west) % 360
    eastward = wrap_longitude(longitude - west, 0.0) <= width
    return (latitude >= south) & (latitude <= north) & eastward


def _in_polygon(corners: np.ndarray, longitude: xr.Variable, latitude: xr.Variable) -> xr.Variable:
    x = wrap_longitude(longitude, corners[:, 0].min())
    inside = (latitude > 90) & (x > 0)
    for (x1, y1), (x2, y2) in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        if y1 != y2:  # count the edges that a ray to the east crosses
            crossing = x1 + (latitude - y1) * (x2 - x1) / (y2 - y1)
            inside = inside ^ (((latitude < y1) != (latitude < y2)) & (crossing > x))
    return inside
