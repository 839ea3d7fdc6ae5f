"""Where a variable lies: its latitudes and longitudes, their layout, and cells that repeat."""

import functools
import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import seam_overlap
from oceanverify.cf.units import Attributes, find_conversion, units_of
from oceanverify.chunks import load_coordinate
from oceanverify.description.axes import Candidates
from oceanverify.description.evidence import DescriptionError, Subject, Variables
from oceanverify.description.mesh import find_numbering

if TYPE_CHECKING:
    import pyproj

Layout = Literal["regular", "curvilinear", "mesh", "scattered", "fixed", "partial"]
# The attributes of a grid mapping, in a form that can be compared and cached.
Crs = tuple[tuple[str, str | float | tuple[float, ...]], ...]

# Attributes that give a whole coordinate system as text, where CF's own are missing.
CRS_TEXTS = ("crs_wkt", "spatial_ref", "proj4", "proj4_string", "proj4text", "proj4string")
CRS_CODES = ("epsg_code", "EPSG_code", "epsg", "proj_crs_code")
_BACKWARD = r"(?!deg(ree)?s$)(deg(ree)?s?|°)[_ ]?(west|south|w|s)"
_SAME_PLACE = 1e-4  # degrees: the rounding of float32


class Position(NamedTuple):
    """The coordinates that place a variable, by name."""

    layout: Layout
    dims: tuple[Hashable, ...]
    evidence: str
    latitude: Hashable | None = None
    longitude: Hashable | None = None
    x: Hashable | None = None
    y: Hashable | None = None
    crs: Crs | None = None

    @property
    def is_on_earth(self) -> bool:
        return self.latitude is not None or self.longitude is not None

    @property
    def is_grid(self) -> bool:
        """Whether its points fill an area, as a model's do."""
        return self.layout in ("regular", "curvilinear", "mesh")

    @property
    def has_rows(self) -> bool:
        """Whether it is a grid of rows and columns."""
        return self.layout in ("regular", "curvilinear")


def resolve_position(
    candidates: Candidates,
    dims: tuple[Hashable, ...],
    time_dims: tuple[Hashable, ...],
    mapping: str,
    whose: Subject,
) -> Position | None:
    coords = candidates.coords
    latitude, longitude = (candidates.choose(kind, whose) for kind in ("latitude", "longitude"))
    x, y = (next(iter(candidates.best(kind)), None) for kind in "xy")
    if latitude is not None:
        _check_latitudes(coords[latitude], latitude, whose)
    for kind, name in (("latitude", latitude), ("longitude", longitude)):
        if name is not None:
            _check_sign(coords[name], name, kind, whose)
    if None not in (x, y, latitude, longitude):
        samples = _sample(coords[latitude]), _sample(coords[longitude])
        if all(len(sample) > 1 and not sample.any() for sample in samples):
            latitude = longitude = None  # FVCOM writes zeros for them on a Cartesian mesh
    names = [name for name in (latitude, longitude) if name is not None]
    names = names or [name for name in (y, x) if name is not None]
    if not names:
        return None
    spanned = {dim for name in names for dim in coords[name].dims}
    own = tuple(dim for dim in dims if dim in spanned)
    layout: Layout
    if len(names) == 1:
        is_map = own not in ((), (names[0],)) and spanned.isdisjoint(("obs", *time_dims))
        if is_map and names[0] in (latitude, longitude):
            absent = "longitude" if longitude is None else "latitude"
            raise DescriptionError(
                f"{names[0]!r} places {whose} along {own}, but nothing gives its {absent}. Name"
                f" that, as in {whose.declare(**{absent: absent[:3]})}."
            )
        layout = "partial"
    elif not own:
        layout = "fixed"
    elif not set(coords[names[0]].dims) & set(coords[names[1]].dims):
        layout = "regular"
    elif find_numbering(coords, own) is not None:
        layout = "mesh"
    else:
        layout = "scattered" if len(own) == 1 or spanned & set(time_dims) else "curvilinear"
    evidence = candidates.claims[names[0]].evidence
    if source := coords[names[0]].attrs.get("computed_from"):
        evidence = f"computed from {source}"
    elif names[0] in candidates.listed:
        evidence += ", and listed in its coordinates"
    crs = crs_of(coords[mapping].attrs) if mapping in coords else None
    return Position(layout, own, evidence, latitude, longitude, x, y, crs)


def _sample(variable: xr.Variable) -> np.ndarray:
    """About a thousand values, or none if they are not in memory."""
    is_lazy = not isinstance(variable, xr.IndexVariable) and variable.chunks is not None
    values = np.zeros(0) if is_lazy else variable.values
    return np.asarray(values.flat[:: values.size // 1000 + 1])


def _check_latitudes(variable: xr.Variable, name: Hashable, whose: Subject) -> None:
    """A few impossible latitudes are missing values; more are something else."""
    size = np.abs(_sample(variable))
    beyond, is_axis = size[size > 91], variable.dims == (name,)
    if len(beyond) and (is_axis or len(np.unique(beyond)) > max(2, 0.2 * len(size))):
        raise DescriptionError(
            f"{name!r} of {whose} reaches {np.nanmax(size):g}, so it is no latitude. Name the true"
            f" one, as in {whose.declare(latitude='lat')}; or, if the positions are projected, give"
            f" their system, as in {whose.declare(crs='EPSG:32631')}."
        )


def counts_backward(units: object) -> bool:
    """Whether these are degrees west or south."""
    return bool(re.fullmatch(_BACKWARD, str(units).lower()))


def may_repeat_its_units(backward: np.ndarray) -> bool:
    """Whether degrees west or south are all negative, as when the sign only says that again."""
    return bool((backward < 0).any() and not (backward > 0).any())


def _check_sign(variable: xr.Variable, name: Hashable, kind: str, whose: Subject) -> None:
    """`attach` has turned degrees west or south round, and has noted their units."""
    stored_in = variable.attrs.get("stored_in")
    if not counts_backward(stored_in) or "declared" in variable.attrs:
        return
    if may_repeat_its_units(-load_coordinate(variable).values):
        usual = "degrees_north" if kind == "latitude" else "degrees_east"
        raise DescriptionError(
            f"{name!r} of {whose} is stored in {stored_in!r}, yet is negative, so it could lie on"
            " either side of the globe. If the sign only repeats the units, say so with"
            f" {whose.declare(**{kind: (name, usual)})}; if it reverses them, with"
            f" {whose.declare(**{kind: (name, stored_in)})}."
        )


def is_grid_mapping(attrs: Attributes) -> bool:
    return not attrs.keys().isdisjoint(("grid_mapping_name", *CRS_TEXTS, *CRS_CODES))


def crs_of(attrs: Attributes) -> Crs:
    def frozen(value: object) -> str | float | tuple[float, ...]:
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode()
            return float(text) if re.fullmatch(r"-?\d+\.?\d*", text) else text
        numbers = tuple(np.asarray(value, float).ravel().tolist())
        return numbers[0] if len(numbers) == 1 else numbers

    ignored = ("long_name", "comment", "units", "declared", "part_of_grid", "_FillValue")
    return tuple(sorted((str(k), frozen(v)) for k, v in attrs.items() if k not in ignored))


@functools.lru_cache(maxsize=8)
def _read_crs(crs: Crs, metres: float) -> "pyproj.CRS | None":
    """`metres` is the size of the axes' unit, in which CF gives a false origin."""
    import pyproj

    attrs = dict(crs)
    for key in ("false_easting", "false_northing"):
        if isinstance(offset := attrs.get(key), float):
            attrs[key] = offset * metres
    texts = [str(attrs[key]) for key in CRS_TEXTS if key in attrs]
    codes = (str(attrs[key]) for key in CRS_CODES if key in attrs)
    texts += [f"EPSG:{code.split(':')[-1].removesuffix('.0')}" for code in codes]
    readers = [functools.partial(pyproj.CRS.from_user_input, text) for text in texts]
    # A rotated pole in PROJ's text is in radians or degrees by version, so CF's own terms go first.
    is_rotated = attrs.get("grid_mapping_name") == "rotated_latitude_longitude"
    readers.insert(0 if is_rotated else len(readers), functools.partial(pyproj.CRS.from_cf, attrs))
    for read in readers:
        try:
            return read()
        except (pyproj.exceptions.CRSError, KeyError, ValueError):
            continue
    return None


def unproject(mapping: Attributes, x: xr.Variable, y: xr.Variable) -> list[xr.Variable] | None:
    """The longitudes and latitudes of projected or rotated positions, if the file says enough."""
    x, y = (load_coordinate(axis).to_base_variable() for axis in (x, y))
    units = units_of(x.attrs)
    metres = (find_conversion(units, "m") or (None,))[0] if units else None
    if (crs := _read_crs(crs_of(mapping), metres or 1.0)) is None:
        return None
    if crs.is_geographic:
        if metres is not None:
            return None
        if not crs.is_derived:
            return [x, y]
        scale = 1.0
    elif metres is not None:
        scale = metres / crs.axis_info[0].unit_conversion_factor
    elif "declared" in mapping or max(np.nanmax(np.abs(axis.values)) for axis in (x, y)) > 2e4:
        scale = 1.0  # without units, so large a distance cannot be in km
    else:
        return None
    sizes = {**y.sizes, **x.sizes}
    spread = [axis.set_dims(sizes).values.astype(np.float64) * scale for axis in (x, y)]
    degrees = _unprojected(crs, *(values.tobytes() for values in spread))
    return [xr.Variable(tuple(sizes), values.reshape(spread[0].shape)) for values in degrees]


@functools.lru_cache(maxsize=2)
def _unprojected(crs: "pyproj.CRS", x: bytes, y: bytes) -> np.ndarray:
    """Cached by the positions' values, so that a series of files is transformed once."""
    import pyproj

    earth = crs.source_crs if crs.is_geographic else crs.geodetic_crs
    transformer = pyproj.Transformer.from_crs(crs, earth, always_xy=True)
    degrees = np.array(transformer.transform(np.frombuffer(x), np.frombuffer(y)))
    degrees[~np.isfinite(degrees)] = np.nan
    degrees.flags.writeable = False  # shared by all who ask
    return degrees


def repeated_cells(position: Position, coords: Variables) -> xr.Variable | None:
    """True at cells that are copies: a meridian given twice, a halo, a tripolar grid's fold."""
    if position.longitude is None:
        return None
    longitude = coords[position.longitude]
    if position.layout in ("regular", "partial") and longitude.ndim == 1:
        return _repeated_meridians(longitude, position.layout == "regular")
    if position.layout != "curvilinear" or longitude.ndim != 2 or min(longitude.shape) < 2:
        return None
    latitude = coords[position.latitude].to_base_variable().set_dims(longitude.sizes)
    east, north = (load_coordinate(axis).values for axis in (longitude, latitude))
    repeated = np.zeros(east.shape, bool)
    _mark_copies(east, north, repeated)
    if not repeated.any():
        _mark_copies(east.T, north.T, repeated.T)
    return xr.Variable(longitude.dims, repeated) if repeated.any() else None


def _repeated_meridians(longitude: xr.Variable, is_grid: bool) -> xr.Variable | None:
    if not is_grid and longitude.dims == ("obs",):
        return None
    east = load_coordinate(longitude).values
    if len(east) < 2 or ((east[1:] > east[:-1]).all() and east[-1] - east[0] < 360 - _SAME_PLACE):
        return None
    repeated = east > east.min() + 360 - _SAME_PLACE
    if is_grid and not repeated.any():  # a halo may be wrapped into the range of the other columns
        _mark_copies(east[None], np.zeros((1, len(east))), repeated[None])
    return xr.Variable(longitude.dims, repeated) if repeated.any() else None


def _mark_copies(east: np.ndarray, north: np.ndarray, repeated: np.ndarray) -> None:
    """For a grid that goes round the Earth along its last axis, and folds along its last rows."""
    columns = east.shape[1]
    if overlap := seam_overlap(east, north):
        # A halo lies on both sides, and may hold no values: the inner copies are kept.
        repeated[:, : overlap // 2] = repeated[:, overlap // 2 - overlap :] = True
    top = np.s_[-3:]  # the rows of the fold
    places = np.round(east[top] % 360, 3) + 1j * np.round(north[top], 3)
    # Tiles that are all land may have made-up positions, with the same number for both.
    inner = ~repeated[top] & np.isfinite(places) & (east[top] != north[top]) & (north[top] > 40)
    is_copy = np.ones(inner.sum(), bool)
    is_copy[np.unique(places[inner], return_index=True)[1]] = False
    if is_copy.sum() > columns // 4:
        repeated[top][inner] = is_copy
