"""Values that a forecast must not hold, caught before interpolation can hide them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.chunks import is_chunked
from oceanverify.deferred import elementwise, part
from oceanverify.description import Description, PossibleRange, refuse_zero_patches
from oceanverify.pairing.vertical import Levels

Array = np.ndarray
_SAMPLED_ROWS = 16  # after a first map has been searched for zeros, one row in this many is
_SLAB = 1 << 20  # values checked at a time


@dataclass(frozen=True)
class Guard:
    """The checks of one variable. By default there are none."""

    name: Hashable = None
    possible: PossibleRange | None = None
    map_dims: tuple[Hashable, ...] = ()  # given if zeros could be land
    level: tuple[Hashable, int] | None = None  # its dimension of levels, and 1 if they go down

    @classmethod
    def of(cls, source: Description, target: Description) -> "Guard":
        """A quantity or units that only the observations state are taken for the forecast's."""
        quantity, units = source.quantity or target.quantity, source.units or target.units
        if source.quantity is None and quantity and quantity.zero_is_land:
            source = replace(source, attrs=dict([*source.attrs.items(), *quantity.attrs.items()]))
        guard = cls(source.name, PossibleRange.of(quantity, units, source.label, source.name))
        if source.position and source.land.unmarked:
            guard = replace(guard, map_dims=source.position.dims[-2:])
            has_depths = source.vertical and source.vertical.kind in ("depth", "pressure")
            if has_depths and (levels := Levels.of(source)) and levels.dim:
                guard = replace(guard, level=(levels.dim, -1 if levels.top else 1))
        return guard

    def refuse_impossible(self, values: Array) -> None:
        if self.possible is not None:
            self.possible.refuse(values)

    def refuse_land_zeros(self, values: Array, dims: Sequence[Hashable]) -> None:
        if not self.map_dims or not set(self.map_dims) <= set(dims):
            return
        others = [dim for dim in dims if dim not in self.map_dims]
        maps, axis = values.transpose([dims.index(d) for d in (*others, *self.map_dims)]), None
        if self.level and self.level[0] in others:
            axis = others.index(self.level[0])
            maps = maps if self.level[1] > 0 else np.flip(maps, axis)
        refuse_zero_patches(maps, self.name, axis, "forecast")

    def checked(self, variable: xr.Variable) -> xr.Variable:
        """The same variable: checked now if it is in memory, and otherwise when it is computed."""
        if self.possible is None and not (self.map_dims and {*self.map_dims} <= {*variable.dims}):
            return variable
        if is_chunked(variable):
            passed = partial(self._passed, variable.dims)
            return elementwise(passed, variable, dtype=variable.dtype)
        whole = dict.fromkeys(variable.dims, slice(None))
        together = {*self.map_dims, self.level and self.level[0]}
        along = next((d for d, n in variable.sizes.items() if n > 1 and d not in together), None)
        if along is None or not variable.size:
            self._passed(variable.dims, part(variable, whole))
            return variable
        step = max(_SLAB * variable.sizes[along] // variable.size, 1)
        rows = {dim: slice(None, None, _SAMPLED_ROWS) for dim in self.map_dims[:1] if dim in whole}
        most_zeros = -1
        for start in range(0, variable.sizes[along], step):
            slab = whole | {along: slice(start, start + step)}
            if self.possible is not None:
                self.refuse_impossible(part(variable, slab))
            # Searching every map would take as long as scoring it. Land does not come and go, but
            # a later file may mark it otherwise, which a sample of its rows shows.
            if rows and (zeros := np.count_nonzero(part(variable, slab | rows) == 0)) > most_zeros:
                self.refuse_land_zeros(part(variable, slab), variable.dims)
                most_zeros = 2 * int(zeros)
        return variable

    def _passed(self, dims: tuple[Hashable, ...], values: Array) -> Array:
        if any(values.strides):  # otherwise it is the one NaN that stands for steps with no run
            self.refuse_land_zeros(values, dims)
            self.refuse_impossible(values)
        return values
