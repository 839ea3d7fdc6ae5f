"""The mixed layer, isotherms and heat content of columns of water, as NumPy arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oceanverify.description import SURFACE_LAYER

Array = np.ndarray
CRITERIA = ("density", "temperature", "equivalent")
STANDARD_SALINITY = 35.0  # stands in where salinity is unknown and hardly matters
NEAR_REFERENCE = 7.5  # m: a profile needs a level this close to the mixed layer's reference
REFERENCE_DENSITY = 1026.0  # kg/m³, as in NEMO
HEAT_CAPACITY = 3991.86795711963  # J/(kg K): the constant that defines conservative temperature
_COMPRESSION = 2.4e-6  # dbar/m²: how pressure outgrows depth
# The most that σ₀ can change, in kg/m³, with a degree, with a unit of salinity, and with a metre of
# depth at equal values of both (through warming by pressure, and the make-up of sea salt).
STEEPEST = (0.45, 0.85, 8e-4)


@dataclass(frozen=True)
class Columns:
    """Arrays of (column, level), from the top down. A level with any NaN is skipped."""

    temperature: Array  # in `to_celsius`'s units
    salinity: Array
    depth: Array
    longitude: Array  # one for each column, as are the next two
    latitude: Array
    reaches_bed: Array  # False where there may be water below the last level
    temperature_kind: str  # the name of its quantity
    to_celsius: tuple[float, float]  # scale and offset
    is_absolute_salinity: bool
    are_profiles: bool  # sampled here and there, where a model's levels fill the water

    @cached_property
    def _dbar_per_metre(self) -> Array:
        import gsw

        return np.asarray(gsw.p_from_z(-1.0, self.latitude)) - _COMPRESSION

    def pressure(self, depth: Array, column: Array) -> Array:
        """In dbar, within 0.1% of gsw's own, which is as slow as all the rest together."""
        return np.maximum(depth * (self._dbar_per_metre[column] + _COMPRESSION * depth), 0)

    def celsius(self, temperature: Array) -> Array:
        scale, offset = self.to_celsius
        return temperature if (scale, offset) == (1, 0) else temperature * scale + offset

    def potential(self, temperature: Array, depth: Array, column: Array) -> Array:
        """Temperatures without the warming by pressure, which a mixed layer has too."""
        import gsw

        if self.temperature_kind != "in_situ_temperature":
            return self.celsius(temperature)
        pressure = self.pressure(depth, column)
        return np.asarray(gsw.pt0_from_t(STANDARD_SALINITY, self.celsius(temperature), pressure))

    def teos10(
        self, temperature: Array, salinity: Array, depth: Array, column: Array
    ) -> tuple[Array, Array]:
        """Absolute salinity and conservative temperature, of values from the given columns."""
        import gsw

        temperature = self.celsius(temperature)
        is_in_situ = self.temperature_kind == "in_situ_temperature"
        if is_in_situ or not self.is_absolute_salinity:
            pressure = self.pressure(depth, column)
        if not self.is_absolute_salinity:
            place = self.longitude[column], self.latitude[column]
            salinity = gsw.SA_from_SP(salinity, pressure, *place)
        if is_in_situ:
            temperature = gsw.CT_from_t(salinity, temperature, pressure)
        elif self.temperature_kind != "conservative_temperature":
            temperature = gsw.CT_from_pt(salinity, temperature)
        return salinity, temperature


def mixed_layer_depth(
    threshold: float, criterion: str, reference: float, interpolate: bool, columns: Columns
) -> Array:
    """Where the water first differs by `threshold` from that at the `reference` depth.

    After de Boyer Montégut et al. (2004). Density is costly and most of a column lies below the
    mixed layer, so all columns are walked down together, and each is dropped once it has crossed.
    """
    from oceanverify.derivation import kernels

    count = len(columns.depth)
    walking, next_level = np.arange(count), np.zeros(count, np.int64)
    walk, levels = np.full((count, kernels.WALK_FIELDS), np.nan), np.empty((3, count))
    reference, by_temperature = float(reference), criterion == "temperature"
    steepest = np.array((1, 0, STEEPEST[2]) if by_temperature else STEEPEST)
    water = columns.temperature, columns.salinity, columns.depth, reference, steepest
    options = reference, by_temperature, bool(interpolate)
    while count := kernels.read_next(*water, walk, walking, next_level, levels):
        walking = walking[:count]
        value, limit = _measure(columns, criterion, threshold, levels[:, :count], walking)
        walking = walking[: kernels.step_down(levels[2], value, limit, *options, walk, walking)]
    found = walk[:, kernels.CROSSING]
    # A model's column that ends above its last level has met the bed, wherever the levels end.
    is_grounded = np.isnan(columns.temperature[:, -1]) & (not columns.are_profiles)
    is_mixed_to_bed = np.isnan(found) & (columns.reaches_bed | is_grounded)
    found = np.where(is_mixed_to_bed, walk[:, kernels.DEPTH], found)
    # Cooling does not make cold, fresh water denser, so it has no equivalent density step.
    is_undefined = walk[:, kernels.LIMIT] <= 0
    if columns.are_profiles:
        is_undefined |= ~(walk[:, kernels.FROM_REFERENCE] <= NEAR_REFERENCE)
    return np.where(is_undefined, np.nan, found)


def _measure(
    columns: Columns, criterion: str, threshold: float, levels: Array, column: Array
) -> tuple[Array, Array]:
    """What the criterion compares at each level, and the change that would end the layer."""
    import gsw

    temperature, salinity, depth = levels
    limit = np.full(len(column), float(threshold))
    if criterion == "temperature":
        return columns.potential(temperature, depth, column), limit
    salinity, temperature = columns.teos10(temperature, salinity, depth, column)
    density = gsw.sigma0(salinity, temperature)
    if criterion == "equivalent":
        cooler = gsw.CT_from_pt(salinity, gsw.pt_from_CT(salinity, temperature) - threshold)
        limit = gsw.sigma0(salinity, cooler) - density
    return density, limit


def isotherm_depth(temperature: float, columns: Columns) -> Array:
    """The depth of an isotherm, below the deepest level that is at least as warm, as in NEMO.

    There is none where the water is all colder, or is still as warm at the last level.
    """
    from oceanverify.derivation import kernels

    scale, offset = columns.to_celsius
    found, isotherm = np.full(len(columns.depth), np.nan), (temperature - offset) / scale
    kernels.below_last_warm_level(columns.temperature, columns.depth, isotherm, found)
    return found


def heat_content(depth: float, columns: Columns) -> Array:
    """ρ₀ cₚ ∫ Θ dz from the surface to `depth`, in J/m², by the trapezoidal rule (TEOS-10, 3.3).

    There is none where the levels do not cover the layer.
    """
    water = columns.temperature, columns.salinity, columns.depth
    is_known = ~np.isnan(water[0] + water[1] + water[2])
    is_below = is_known & (columns.depth >= depth)
    # The levels in the layer, and the first one below it.
    column, level = np.nonzero(is_known & (np.cumsum(is_below, axis=1) <= 1))
    temperature, salinity, bottom = (values[column, level].astype(np.float64) for values in water)
    warmth = columns.teos10(temperature, salinity, bottom, column)[1]
    is_top = np.diff(column, prepend=-1) != 0
    top = np.where(is_top, 0, np.roll(bottom, 1))
    at_top = np.where(is_top, warmth, np.roll(warmth, 1))
    inside = np.maximum(np.minimum(bottom, depth) - top, 0)
    share = np.divide(inside, bottom - top, out=np.zeros_like(inside), where=inside > 0)
    slices = inside * (at_top + share * (warmth - at_top) / 2)
    if columns.are_profiles:
        widest = np.where(is_top, SURFACE_LAYER, max(depth / 2, 2 * SURFACE_LAYER))
        slices[inside > widest] = np.nan
    total = np.bincount(column, slices, len(columns.depth))
    return np.where(is_below.any(axis=1), REFERENCE_DENSITY * HEAT_CAPACITY * total, np.nan)
