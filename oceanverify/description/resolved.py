"""The description of one variable, which every later step reads."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import numpy as np
import xarray as xr

from oceanverify import qc
from oceanverify.cf.masks import is_sea
from oceanverify.cf.quantity_table import Identity, Layer, Quantity, identify
from oceanverify.cf.units import Attributes, units_of
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise
from oceanverify.description import measures
from oceanverify.description.axes import Candidates, is_named, may_be_a_level
from oceanverify.description.evidence import DescriptionError, Rank, Subject, Variables
from oceanverify.description.land import Land, UnmarkedLand, own_masks
from oceanverify.description.mesh import Mesh, find_numbering, read_mesh
from oceanverify.description.positions import Position, repeated_cells, resolve_position
from oceanverify.description.producers import grid_point
from oceanverify.description.times import Time, resolve_time
from oceanverify.description.vertical import (
    Vertical,
    depth_in_metres,
    has_formula,
    holds_pressure,
    level_depths,
)

Role = Literal[
    "time", "init", "lead", "member", "cycle", "vertical", "horizontal", "point", "label", "unknown"
]
# The attributes that describe a variable, beside its units and its long name.
_LINKS = (
    *("standard_name", "quantity", "layer", "datum", "declared", "cell_methods"),
    *("coordinates", "grid_mapping", "cell_measures", "grid_point", "land"),
)
_DATUMS = ("datum", "vertical_datum", "sea_level_datum", "geopotential_datum_name")


@dataclass(frozen=True, eq=False)
class Description:
    """How one variable is read, from its name, its attributes and its coordinates.

    Each entry is resolved once, when it is first asked for, and raises DescriptionError if the
    evidence for it is tied or contradictory. So a job is refused only over what it needs.
    """

    name: Hashable
    sizes: Mapping[Hashable, int]
    coords: Variables = field(repr=False)
    attrs: Attributes = field(default_factory=dict, repr=False)
    label: str = "forecast"

    @cached_property
    def whose(self) -> Subject:
        return Subject.of(self.name, self.label)

    # What it measures

    @cached_property
    def identity(self) -> Identity:
        return identify(self.name, self.attrs)

    @property
    def quantity(self) -> Quantity | None:
        return self.identity.quantity

    @property
    def layer(self) -> Layer | None:
        """Where its labels say that it lies. If they name no quantity, a depth outranks them."""
        quantity, layer, _ = self.identity
        return None if layer and not quantity and "depth" in self._candidates.by_kind else layer

    @property
    def units(self) -> str | None:
        return units_of(self.attrs)

    @property
    def datum(self) -> str | None:
        """The level from which a height is measured, if the variable names one."""
        return next((str(self.attrs[key]) for key in _DATUMS if self.attrs.get(key)), None)

    @cached_property
    def flags(self) -> tuple[str, ...]:
        shaped = np.broadcast_to(np.float32(0), tuple(self.sizes.values()))
        stand_in = xr.Variable(tuple(self.sizes), shaped, dict(self.attrs))
        return tuple(qc.flags_of(self.name, {**self.coords, self.name: stand_in}))

    @property
    def links(self) -> dict[Hashable, object]:
        """Attributes that describe another variable on the same points alike, whatever its name."""
        links: dict[Hashable, object] = {k: v for k, v in self.attrs.items() if k in _LINKS}
        if self.quantity and identify("", links).quantity != self.quantity:
            links.pop("standard_name", None)
            links["quantity"] = self.quantity.name
        if self.layer and identify("", links).layer != self.layer:
            links["layer"] = self.layer
        return links | ({"datum": self.datum} if self.datum else {})

    # Its axes

    @cached_property
    def _stated_point(self) -> str | None:
        if "grid_point" in self.attrs:
            return str(self.attrs["grid_point"])
        names = [*self.sizes, *(name for name in self._listed if name in self.coords)]
        points = {grid_point(name, {}) for name in names} - {None, "W"}
        return points.pop() if len(points) == 1 else None

    @cached_property
    def grid_point(self) -> str | None:
        """T, U or V: its place on a staggered grid, as stated or as usual for its quantity."""
        if self._stated_point or self.quantity is None:
            return self._stated_point
        if self.quantity.name.endswith(("x_velocity", "y_velocity")):
            return "U" if self.quantity.name.endswith("x_velocity") else "V"
        return "T" if self.quantity.units else None

    @property
    def _listed(self) -> list[str]:
        return str(self.attrs.get("coordinates", "")).replace(",", " ").split()

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self.coords, self._listed, self._stated_point, self.grid_point)

    @cached_property
    def axes(self) -> dict[str, Hashable]:
        """The names of its time, init, lead, member, latitude, longitude and depth, if any."""
        time, position, vertical = self.time, self.position, self.vertical
        names = {
            "time": time.valid if time.valid in self._candidates.by_kind.get("time", ()) else None,
            "init": time.init,
            "lead": time.lead,
            "member": self._candidates.choose("member", self.whose),
            "latitude": position and position.latitude,
            "longitude": position and position.longitude,
            "depth": vertical.name if vertical and vertical.kind != "layers" else None,
        }
        return {kind: name for kind, name in names.items() if name is not None}

    def axis(self, kind: str) -> xr.Variable | None:
        """One of its `axes`, in memory."""
        return load_coordinate(self.coords[self.axes[kind]]) if kind in self.axes else None

    def dims_of(self, *kinds: str) -> tuple[Hashable, ...]:
        return self._dims(*(self.axes.get(kind) for kind in kinds))

    def _dims(self, *names: Hashable | None) -> tuple[Hashable, ...]:
        found = {dim for name in names if name is not None for dim in self.coords[name].dims}
        return tuple(dim for dim in self.sizes if dim in found)

    @cached_property
    def is_points(self) -> bool:
        """Whether each value has a time or depth of its own, not one shared by a whole map."""
        groups = [self.dims_of("time"), self.dims_of("latitude", "longitude")]
        if self.vertical and self.vertical.kind != "formula":
            groups.append(self.dims_of("depth"))
        dims = [dim for group in groups for dim in group]
        return "obs" in self.sizes or len(set(dims)) < len(dims)

    @cached_property
    def roles(self) -> dict[Hashable, Role]:
        """What each dimension is."""
        time, place = self.time, self.position.dims if self.position else ()
        valid, init, lead = (self._dims(name) for name in (time.valid, time.init, time.lead))
        if len(valid) > 1 and len(init) == 1:  # the valid times show which dimension is the lead
            lead = tuple(dim for dim in valid if dim not in init)
        levels = (self.vertical.dim,) if self.vertical else ()
        own_depths = self.dims_of("depth") if levels == (None,) else ()
        points = [dim for dim in place if dim in (*valid, *own_depths) and self.is_points]
        groups: dict[Role, tuple[Hashable, ...]] = {
            "point": ("obs", *points),
            "horizontal": place,
            "time": valid if len(valid) == 1 else (),
            "member": self.dims_of("member") if valid else (),  # each may have its own start
            "init": init if len(init) == 1 else (),  # pairs label each lead and time by its run
            "lead": lead,
            "cycle": self._dims(time.cycle_name),
            "vertical": levels,
        }
        roles: dict[Hashable, Role] = dict.fromkeys(valid, "time")
        for role, dims in reversed(groups.items()):  # the first group that holds a dimension wins
            roles.update(dict.fromkeys(dims, role))
        return {dim: roles.get(dim) or self._role_by_name(dim) for dim in self.sizes}

    def _role_by_name(self, dim: Hashable) -> Role:
        if is_named(dim, "member") or dim in self.dims_of("member"):
            return "member"
        is_text = dim in self.coords and self.coords[dim].dtype.kind in "SUOT"
        return "label" if is_text and dim not in self._candidates.claims else "unknown"

    def unknown_dimension(self, dim: Hashable) -> DescriptionError:
        """The error for a dimension that must have a role, and has none."""
        guesses: list[dict[str, object]] = [{"member": dim}]
        if self.time.init is not None or self.time.valid is not None:
            guesses.append({"lead": (dim, "days")})
        elif self.sizes[dim] in (12, 365, 366):
            guesses.append({"time": (dim, "month" if self.sizes[dim] == 12 else "dayofyear")})
        else:
            guesses.append({"time": (dim, "days since 2000-01-01")})
        if dim in self.coords and self.coords[dim].dtype.kind in "MO":
            guesses = [{"init": dim}, {"time": dim}]
        elif self.position is None:
            guesses += [{"latitude": dim}, {"longitude": dim}]
        elif self.vertical is None:
            guesses.append({"depth": (dim, "m")})
        elsewhere = " If its positions are in a grid or mesh file, open that together with it."
        remedies = " or ".join(self.whose.declare(**guess) for guess in guesses)
        return DescriptionError(
            f"Nothing says what the dimension {dim!r} of {self.whose} is. Select along it, give it"
            f" text labels to score its entries apart, or declare it, as in {remedies}."
            + ("" if self.position else elsewhere)
        )

    # When

    @cached_property
    def time(self) -> Time:
        return resolve_time(self._candidates, self.sizes, self.attrs, self.whose)

    def valid_times(self) -> xr.Variable | None:
        """When each step is valid, as dates of any calendar."""
        return self.time.valid_times

    def cycle_values(self) -> np.ndarray:
        """The months, days or seasons of a climatology."""
        return self.time.cycle_values()

    # Where

    @cached_property
    def position(self) -> Position | None:
        times = self._dims(*self._candidates.best("time")[:1])
        mapping = str(self.attrs.get("grid_mapping", ""))
        return resolve_position(self._candidates, tuple(self.sizes), times, mapping, self.whose)

    def unplaced(self) -> DescriptionError:
        """The error for positions that have no place on Earth."""
        x, y = (self.position.x, self.position.y) if self.position else (None, None)
        named = f" If they are degrees, use {self.whose.declare(longitude=x, latitude=y)}."
        return DescriptionError(
            f"The positions {', '.join(repr(name) for name in (x, y) if name)} of {self.whose} are"
            " not latitudes and longitudes, and no usable grid_mapping places them on Earth. Pass"
            " the whole Dataset, or give their system and units, as in"
            f" {self.whose.declare(crs='EPSG:32631')}.{named if is_named(y, 'latitude') else ''}"
        )

    @cached_property
    def mesh(self) -> Mesh | None:
        position = self.position
        if position is None or position.layout != "mesh" or not position.is_on_earth:
            return None
        numbers = find_numbering(self.coords, position.dims)
        assert numbers is not None
        own = (load_coordinate(self.coords[n]) for n in (position.longitude, position.latitude))
        return read_mesh(numbers, *own)

    @cached_property
    def repeated(self) -> xr.Variable | None:
        """True at halo cells and others that repeat a cell; None if there are none."""
        return repeated_cells(self.position, self.coords) if self.position else None

    # How deep

    @cached_property
    def vertical(self) -> Vertical | None:
        candidates, position = self._candidates, self.position
        place = set(position.dims if position else ())
        cells = place if position is not None and position.is_grid else set()
        across = place.union(self._dims(*candidates.best("time")[:1]))
        name = candidates.choose("depth", self.whose, self._other_depths(across, cells))
        layers = self._layers(name, across)
        if name is None:
            return layers or self._lone_layer(across, bool(cells))
        if layers is not None:
            return layers
        level = self.coords[name]
        dim = next((dim for dim in reversed(level.dims) if dim not in across), None)
        kind: Literal["formula", "pressure", "depth"] = "formula"
        if not has_formula(name, level) and cells.isdisjoint(level.dims):
            kind = "pressure" if holds_pressure(name, level) else "depth"
        return Vertical(kind, name, dim, candidates.claims[name].evidence, self.coords, self.whose)

    def _other_depths(self, across: set[Hashable], cells: set[Hashable]) -> list[Hashable]:
        """Coordinates that look like depth, but are the bed's or another variable's.

        `across` are the dimensions of its place and time, and `cells` those of its grid, if any.
        """
        others, kinds = [], self._candidates.by_kind
        for name in kinds.get("depth", ()):
            level = self.coords[name]
            if set(level.dims) - across or self._candidates.claims[name].rank == Rank.DECLARED:
                continue
            is_map = not cells.isdisjoint(level.dims)
            # Selecting a level of a Dataset leaves it on the sea level and the ice as well.
            if self.quantity and self.quantity.layer and (is_map or not level.ndim):
                others.append(name)
            elif is_map and "surface" not in level.attrs and not has_formula(name, level):
                has_levels = set(self._dims(*kinds["depth"], *kinds.get("layers", ()))) - across
                if not (has_levels or self.layer):
                    raise DescriptionError(
                        f"{name!r} varies over the map of {self.whose}, so it may be the depth of"
                        f" the bed. If so, drop it with .drop_vars({name!r}); if it is the depth of"
                        f" the values, say so with {self.whose.declare(depth=name)}."
                    )
                others.append(name)
        return others

    def _layers(self, depth: Hashable | None, across: set[Hashable]) -> Vertical | None:
        """A dimension of levels that the depth, if there is one, does not account for."""
        known, claims = across.union(self._dims(depth)), self._candidates.claims
        for dim, size in self.sizes.items():
            if dim in known or (size < 2 and depth is not None):
                continue
            if dim in claims and claims[dim].kind == "layers" and not self._is_first_layer(dim):
                return Vertical("layers", dim, dim, claims[dim].evidence, self.coords, self.whose)
            if dim not in claims and size != 1 and is_named(dim, "layers"):
                evidence = "it has no numbers for depth"
                return Vertical("layers", dim, dim, evidence, self.coords, self.whose)
        return None

    def _lone_layer(self, across: set[Hashable], is_grid: bool) -> Vertical | None:
        """A layer that was selected, or one for each point, of a variable that has no depth."""
        if self.layer is not None:
            return None
        claims, quantity = self._candidates.claims, self.quantity
        may_have_levels = is_grid and (quantity is None or quantity.is_at_any_depth)
        for name, variable in self.coords.items():
            if name in claims:
                is_layer = claims[name].kind == "layers" and name not in self.sizes
                evidence = claims[name].evidence
            else:
                is_layer = may_have_levels and across.isdisjoint(variable.dims)
                is_layer = is_layer and may_be_a_level(name, variable)
                evidence = "nothing says what it is, so it may be a level"
            if is_layer and not self._is_first_layer(name):
                dim = name if name in self.sizes else None
                return Vertical("layers", name, dim, evidence, self.coords, self.whose)
        return None

    def _is_first_layer(self, name: Hashable) -> bool:
        level = self.coords[name]
        counts_down = level.attrs.get("positive") != "up"
        return counts_down and level.size == 1 and load_coordinate(level).values.item() in (0, 1)

    def depths(self) -> xr.Variable:
        """Metres below the surface. For levels with a formula they are lazy if its terms are."""
        vertical = self.vertical
        if vertical is None:
            raise DescriptionError(
                f"No coordinate gives the depth of {self.whose}. Name one, as in"
                f" {self.whose.declare(depth=('z', 'm'))}."
            )
        if vertical.kind == "layers":
            raise vertical.unknown()
        if vertical.kind == "formula":
            return level_depths(vertical.formula, vertical.terms)
        level = load_coordinate(self.coords[vertical.name])
        north: np.ndarray | float | None = None
        if vertical.kind == "pressure" and (latitude := self.axis("latitude")) is not None:
            is_each = set(latitude.dims) <= set(level.dims)
            north = latitude.set_dims(level.sizes).values if is_each else float(latitude.mean())
        return xr.Variable(level.dims, depth_in_metres(level, north, vertical.name))

    # Land and cells

    @cached_property
    def _masks(self) -> tuple[Hashable, ...]:
        if self.attrs.get("land") == "none":
            return ()
        masks = own_masks(self.coords, self.sizes, self.grid_point, self.layer == "surface")
        unknown = [n for n, v in self.coords.items() if v.attrs.get("land_is") == "unknown"]
        if unknown and not masks and "land" not in self.attrs and self.name not in unknown:
            raise DescriptionError(
                f"Nothing says which value of the mask {unknown[0]!r} is land, and {self.whose} has"
                f" values at both. If it is 1 at sea, {self.whose.declare(land=unknown[0])}; if it"
                " is 1 on land, give it the standard_name land_binary_mask; to score land too,"
                f" {self.whose.declare(land=False)}."
            )
        return tuple(name for name in masks if name != self.name)

    @cached_property
    def land(self) -> Land:
        masks = self._masks
        if "land" in self.attrs:
            return Land(masks, f"declared as {self.attrs['land']}")
        evidence = ", ".join(map(str, masks)) or "missing values"
        quantity = self.quantity
        if quantity is None or not quantity.has_suspect_zeros or len(self.sizes) < 2:
            return Land(masks, evidence)
        position, vertical = self.position, self.vertical
        is_map = position is not None and position.has_rows and len(position.dims) > 1
        # Fixed levels run into the bed, which a mask of the surface does not show.
        levels = vertical.dim if vertical and vertical.kind != "formula" else None
        is_covered = bool(masks) and (levels is None or levels in self._dims(*masks))
        if is_covered or not is_map:
            return Land(masks, evidence)
        return Land(masks, evidence, UnmarkedLand(self.name, quantity.zero_may_be_land))

    def sea(self) -> list[xr.Variable]:
        """Boolean masks, lazy if the file's are. A cell is sea where all of them are true."""
        masks = {name: self.coords[name] for name in self._masks}.items()
        return [
            elementwise(partial(is_sea, name=n, attrs=m.attrs), m, dtype=bool) for n, m in masks
        ]

    def cell_edges(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper edges along a 1-D axis."""
        return measures.cell_edges(self.coords, self.axes[kind], kind)

    def cell_area(self) -> xr.Variable:
        return measures.cell_area(self)

    def cell_volume(self) -> xr.Variable:
        return measures.cell_volume(self)


def description_of(
    data: xr.Dataset | xr.DataArray, name: Hashable | None = None, label: str = "forecast"
) -> Description:
    """The description of a DataArray, or of one variable of a Dataset that has been attached."""
    if isinstance(data, xr.DataArray):
        name, variable, coords = data.name, data.variable, dict(data.coords.variables)
    else:
        variable = data.variables[name]
        dims, own = set(variable.dims), data.coords
        coords = {n: v for n, v in data.variables.items() if n in own and dims.issuperset(v.dims)}
    return describe_variable(name, variable, coords, label)


def describe_variable(
    name: Hashable, variable: xr.Variable, coords: Variables, label: str = "forecast"
) -> Description:
    moved: Attributes = {k: link for k, link in variable.encoding.items() if k in _LINKS and link}
    return Description(name, variable.sizes, coords, {**moved, **variable.attrs}, label)
