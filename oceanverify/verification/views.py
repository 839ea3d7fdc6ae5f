"""Pairs or states under one way of splitting them, and the tables that can be asked of that."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from oceanverify.description import depth_in_metres, find_axis
from oceanverify.engine.regions import Regions
from oceanverify.stats.table import METRICS, Request
from oceanverify.verification.cases import Case
from oceanverify.verification.pairs import ATTACHED, by_of, mask_name, qc_of, region_name

SPLITS = ("by", "regions", "depth_bins", "platforms", "map", "dim")  # the keys that split scores
_BOX = "box"


@dataclass(frozen=True)
class View:
    """Pairs, or their saved moments, with the options that every score of them takes."""

    data: xr.Dataset
    options: dict[str, object] = field(default_factory=dict)

    @classmethod
    def of(cls, case: Case, pairs: xr.Dataset, splits: Collection[str] = ()) -> "View":
        """A case's pairs, split in those of its ways that `splits` names."""
        options: dict[str, object] = {
            "weights": case.weights and case.weights.label,
            "mask": case.mask and mask_name(case.mask),
            "qc": qc_of(case),
            "transform": case.transform,
            "members": case.members,
        }
        by = (by_of(case.by) or []) if "by" in splits else []
        if "regions" in splits and case.regions:
            shapes = {n: r.outline or pairs[region_name(n)] for n, r in case.regions.items()}
            by.append(Regions(shapes))
        if "depth_bins" in splits and case.depth_bins:
            pairs = pairs.assign_coords(depth=_depth_in_metres(pairs))
            by.append({"depth": case.depth_bins})
        if "platforms" in splits and case.platforms:
            by.append(case.platforms)
        if "dim" in splits and case.dim:
            options["dim"] = case.dim
        if "map" in splits and case.map is True and "obs" not in pairs.dims:
            time = find_axis(pairs, "time")
            options |= {"dim": pairs[time].dims if time else [], "weights": None}
        elif "map" in splits and case.map:
            by.append(_boxes(pairs, case.box_degrees))
        options["by"] = by or None
        return cls(pairs, {name: value for name, value in options.items() if value is not None})

    @property
    def groups(self) -> list[object]:
        by = self.options.get("by", [])
        return by if isinstance(by, list) else [by]

    def with_options(self, **options: object) -> "View":
        return replace(self, options=self.options | options)

    def split_first(self, *groups: object) -> "View":
        """The same, in further groups that come before its own."""
        return self.with_options(by=[*groups, *self.groups]) if groups else self

    def usual_requests(self, case: Case) -> list[Request]:
        """The default metrics, and for the two components of a vector those that pool them."""
        of_vectors = [name for name, metric in METRICS.items() if metric.of_vectors]
        is_vector = "component" in self.data.dims
        return case.default_requests + [case.request(name) for name in of_vectors if is_vector]

    def _call(self, name: str, /, *arguments: object, **keywords: object) -> xr.Dataset:
        """A method of `verify`. Its result loses the masks and fields that the pairs carry."""
        result = getattr(self.data.verify, name)(*arguments, **keywords, **self.options)
        result = result.to_dataset() if isinstance(result, xr.DataArray) else result
        attached = [key for key, own in result.coords.items() if ATTACHED in own.attrs]
        return result.drop_vars(attached)

    def run(self, request: Request) -> xr.Dataset:
        """An analysis, such as a decomposition or a contingency table."""
        return self._call("run", request)

    def summary(self, requests: Sequence[Request]) -> xr.Dataset:
        return self._call("summary", [each for each in requests if not each.is_analysis])

    def counts(self) -> xr.Dataset:
        return self._call("counts")

    def moments(self, requests: Sequence[Request], *, counts: bool = False) -> xr.Dataset:
        return self._call("moments", list(requests), counts=counts)

    def platform_moments(self) -> xr.Dataset:
        return self._call("platform_moments")

    def skill(self, baseline: str, metric: str = "mse") -> xr.DataArray:
        return self._call("skill", baseline, metric)["skill"]

    def interval(self, case: Case, request: Request) -> xr.Dataset:
        how = case.intervals.model_dump(exclude={"metrics"})
        return self._call("interval", request, **how)

    def comparison(self, case: Case, request: Request) -> xr.Dataset:
        how = case.intervals.model_dump(exclude={"metrics"})
        return self._call("compare", request, case.baseline, **how)


def _depth_in_metres(pairs: xr.Dataset) -> xr.Variable:
    if (name := find_axis(pairs, "depth")) is None:
        raise ValueError("`depth_bins` needs observations that have a depth.")
    depths = depth_in_metres(pairs.variables[name], name=name)
    return xr.Variable(pairs[name].dims, depths, {"units": "m"})


def _boxes(pairs: xr.Dataset, degrees: float) -> xr.DataArray:
    """The number of each pair's box. States then hold only the boxes that have observations."""
    names = [find_axis(pairs, kind) for kind in ("latitude", "longitude")]
    if None in names:
        raise ValueError("A map in boxes needs observations that have a latitude and a longitude.")
    latitude, longitude = (pairs[name].variable.compute().astype(np.float64) for name in names)
    rows = np.minimum((latitude + 90) // degrees, np.ceil(180 / degrees) - 1)
    numbers = rows * np.ceil(360 / degrees) + (longitude + 180) % 360 // degrees
    return xr.DataArray(xr.Variable(numbers.dims, numbers.values), name=_BOX)


def as_map(table: xr.Dataset, degrees: float) -> xr.Dataset:
    """A table by box, on the latitudes and longitudes of the boxes' centres."""
    if _BOX not in table.dims:
        return table
    rows, columns = np.divmod(table[_BOX].values.astype(int), int(np.ceil(360 / degrees)))
    placed = table.drop_vars(_BOX).assign_coords(latitude=(_BOX, rows), longitude=(_BOX, columns))
    axes = {
        name: np.arange(numbers.min(), numbers.max() + 1) if numbers.size else numbers
        for name, numbers in (("latitude", rows), ("longitude", columns))
    }
    empty = {name: 0 if name in ("n", "total", "used") else np.nan for name in placed.variables}
    grid = placed.set_index({_BOX: tuple(axes)}).unstack(_BOX, fill_value=empty)
    origins = {"latitude": (-90, "degrees_north"), "longitude": (-180, "degrees_east")}
    centres = {
        name: (name, first + (axes[name] + 0.5) * degrees, {"units": units})
        for name, (first, units) in origins.items()
    }
    return grid.reindex(axes, fill_value=empty).assign_coords(centres)
