"""The tracks of drifters, and the currents that their positions imply."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, to_seconds
from oceanverify.cf.sphere import (
    EARTH_RADIUS,
    distance_between,
    east_and_north,
    position_of,
    unit_vectors,
)
from oceanverify.chunks import load_coordinate
from oceanverify.derivation.geometry import typical
from oceanverify.derivation.groups import Groups, changes
from oceanverify.derivation.inputs import Ingredients, array_of, passing, without_flags
from oceanverify.description import find_axes
from oceanverify.qc import is_flag
from oceanverify.qc.schemes import flag_role

Array = np.ndarray
LONGEST_GAP = DAY  # between two fixes, for the track between them to be known
FASTEST_DRIFT = 5.0  # m/s: beyond it, a drifter is on a ship or a fix is wrong
_SLACK = 1.0  # seconds
_USUAL_DRIFT = (0.005, 2.0)  # m/s: the typical speed of a mooring is below, and a ship's above


@dataclass(frozen=True)
class Tracks:
    """The accepted fixes of each drifter, in order of time."""

    sizes: dict[Hashable, int]  # of the positions in the Dataset
    fix_of: Array  # for each of those, flattened, its fix or -1
    drifter: Array  # of each fix, from 0 and in order
    seconds: Array
    points: Array  # unit vectors

    @classmethod
    def of(cls, source: Ingredients) -> "Tracks | None":
        """None unless the positions change with time."""
        variables = source.dataset.variables
        axes = find_axes(variables)
        if not {"time", "latitude", "longitude"} <= axes.keys():
            return None
        time, east, north = (variables[axes[kind]] for kind in ("time", "longitude", "latitude"))
        if not time.ndim or not set(time.dims) <= set(east.dims):
            return None
        sizes = dict(east.sizes)
        own = {n: v for n, v in variables.items() if v.ndim and sizes.keys() >= set(v.dims)}

        def flat(variable: xr.Variable) -> Array:
            return load_coordinate(variable).to_base_variable().set_dims(sizes).values.ravel()

        seconds, longitude, latitude = to_seconds(flat(time), "real"), flat(east), flat(north)
        is_good = ~np.isnan(seconds) & (np.abs(latitude) <= 90) & (np.abs(longitude) <= 720)
        roles = {str(n): flag_role(n, v.attrs) for n, v in own.items() if is_flag(n, v.attrs)}
        flags = [name for name, role in roles.items() if role in ("position", "time")]
        for passes in passing(flags, own, source.qc):
            is_good &= flat(passes)
        if not len(good := np.flatnonzero(is_good)):
            raise ValueError("The drifters have no accepted position with a time.")
        names = [flat(v) for name, v in own.items() if _names_drifter(name, v)]
        across = [dim for dim in sizes if dim != time.dims[-1]]  # each row is another drifter
        names += [flat(xr.Variable(dim, np.arange(sizes[dim]))) for dim in across]
        groups = Groups.of("fix", len(good), [name[good] for name in names], seconds[good])
        rows, drifter = good[groups.order], groups.numbers[groups.order]
        # A fix is often repeated, once for each depth that the drifter measures at.
        is_new = changes(drifter) | changes(seconds[rows])
        fix_of, fixes = np.full(len(seconds), -1), rows[is_new]
        fix_of[rows] = np.cumsum(is_new) - 1
        points = unit_vectors(longitude, latitude)
        if not names:
            _refuse_several(seconds[rows], points[rows])
        return cls(sizes, fix_of, drifter[is_new], seconds[fixes], points[fixes])

    @property
    def spans(self) -> tuple[Array, Array]:
        """The first and the last time of each drifter."""
        firsts = np.flatnonzero(changes(self.drifter))
        return self.seconds[firsts], self.seconds[np.append(firsts[1:], 0) - 1]

    def positions(self, drifter: Array, seconds: Array) -> Array:
        """Unit vectors between a drifter's fixes; NaN beyond them, and in a long gap."""
        # On one axis, on which each drifter's record lies long after the one before.
        apart = np.ptp(np.append(self.seconds, seconds)) + 2 * LONGEST_GAP
        known, wanted = self.seconds + apart * self.drifter, seconds + apart * drifter
        between = np.stack([np.interp(wanted, known, x, np.nan, np.nan) for x in self.points.T], -1)
        after = np.searchsorted(known, wanted - _SLACK).clip(max=len(known) - 1)
        before = np.maximum(np.searchsorted(known, wanted + _SLACK) - 1, 0)
        between[known[after] - known[before] > LONGEST_GAP + _SLACK] = np.nan
        return np.asarray(between / np.linalg.norm(between, axis=-1, keepdims=True))

    def velocities(self) -> Array:
        """Eastward and northward m/s by centred differences, along a first axis."""
        steps = np.where(np.diff(self.drifter) == 0, np.diff(self.seconds), np.inf)
        steps[steps > LONGEST_GAP + _SLACK] = np.nan
        moved = EARTH_RADIUS * (self.points[2:] - self.points[:-2]).T / (steps[1:] + steps[:-1])
        moved[:, np.linalg.norm(moved, axis=0) > FASTEST_DRIFT] = np.nan
        each = np.full((2, len(self.seconds) + 1), np.nan)  # the last is for rows with no fix
        compass = np.array(east_and_north(*position_of(self.points[1:-1])))
        each[:, 1:-2] = (compass * moved.T).sum(-1)
        return each[:, self.fix_of].reshape(2, *self.sizes.values())


def _refuse_several(seconds: Array, points: Array) -> None:
    # A kilometre is allowed for the error of a fix.
    jumps = distance_between(points[1:], points[:-1]) > 1e3 + FASTEST_DRIFT * np.diff(seconds)
    if jumps.sum() > 0.1 * len(jumps):
        raise ValueError(
            "These positions jump about too fast for one drifter. If they are those of several,"
            " name each in a coordinate `platform`."
        )


def _names_drifter(name: Hashable, variable: xr.Variable) -> bool:
    role = variable.attrs.get("cf_role") or variable.attrs.get("standard_name")
    return name in ("platform", "track", "trajectory") or role in ("trajectory_id", "platform_id")


def drifter_currents(source: Ingredients) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Both components from the positions alone; None unless those move as a drifter's do."""
    depth = source.dataset.variables.get(find_axes(source.dataset.variables).get("depth"))
    if source.label == "forecast" or (depth is not None and float(depth.std()) > 10):
        return None
    if (tracks := Tracks.of(source)) is None:
        return None
    both = tracks.velocities()
    if not _USUAL_DRIFT[0] < typical(np.hypot(*both)) < _USUAL_DRIFT[1]:
        return None
    coords = without_flags(source.dataset.coords.variables)
    attrs = {"derivation": "from the drifters' positions, by centred differences"}
    east, north = (array_of(xr.Variable(tuple(tracks.sizes), v), coords, attrs) for v in both)
    return east, north
