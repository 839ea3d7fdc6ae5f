"""Stitch the files that a model's processors wrote, each for its own tile of the domain."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from oceanverify.io.agreement import agreed_attrs, different_grids, same_values, shared_attrs
from oceanverify.io.mosaic import Tiled
from oceanverify.io.storage.source import Field, Source, missing_value


@dataclass(frozen=True)
class Span:
    """Where a tile lies along one dimension of the domain."""

    origin: int
    length: int
    halo_before: int = 0
    halo_after: int = 0


Placement = dict[str, Span]


def stitch_tiles(sources: list[Source]) -> list[Source]:
    """One Source for each set of tiles that hold the same variables at the same times."""
    whole, domains = [], defaultdict(list)
    for source in sources:
        if _is_tile(source):
            domains[frozenset(source.fields), _labels(source)].append(source)
        else:
            whole.append(source)
    return whole + [_stitch(tiles) for tiles in domains.values()]


def _is_tile(source: Source) -> bool:
    return "tile_number" in source.attrs or bool(_stated_placement(source))  # MITgcm's mark


def _labels(source: Source) -> tuple[str, ...]:
    """The dates and the member, which tell one set of tiles from the next."""
    names = (source.axes.get(kind) for kind in ("time", "init", "lead", "member"))
    # MITgcm counts its time in plain seconds, so it is known only by the number of the iteration.
    fields = (source.fields.get(name or "") for name in (*names, "iter"))
    return tuple(str(field.values.tolist()) for field in fields if field)


def _stated_placement(source: Source) -> Placement:
    """The place of a tile as NEMO states it in the file, or as MOM does on each axis."""
    attrs = source.attrs
    if "DOMAIN_position_first" in attrs and int(attrs.get("DOMAIN_number_total", 2)) > 1:
        first, lengths, before, after = (
            np.ravel(attrs.get(f"DOMAIN_{key}", [0, 0])).tolist()[1::-1]  # y, then x
            for key in ("position_first", "size_local", "halo_size_start", "halo_size_end")
        )
        spans = list(map(Span, (position - 1 for position in first), lengths, before, after))
        return {
            dim: span
            for field in source.fields.values()
            if list(field.array.shape[-2:]) == lengths
            for dim, span in zip(field.dims[-2:], spans, strict=True)
        }
    return {
        name: Span(int(field.attrs["domain_decomposition"][2]) - 1, field.size)
        for name, field in source.fields.items()
        if field.dims == (name,) and np.size(field.attrs.get("domain_decomposition", ())) == 4
    }


def _placements_by_axes(tiles: list[Source]) -> list[Placement]:
    """The places of tiles that state none, from the values of the axes in which they differ."""
    placements: list[Placement] = [{} for _ in tiles]
    for name, field in tiles[0].fields.items():
        if field.dims != (name,):
            continue
        axes = [tile.fields[name].values for tile in tiles]
        if all(same_values(axes[0], axis) for axis in axes):
            continue
        whole = np.unique(np.concatenate(axes))
        if np.diff(whole).max() > 1.5 * max(np.diff(axis).max(initial=0) for axis in axes):
            raise ValueError(
                f"The tiles of {tiles[0].path} leave a gap along {name!r}. Open all of them, or"
                " only tiles that touch."
            )
        for tile, axis, placement in zip(tiles, axes, placements, strict=True):
            origin = int(whole.searchsorted(axis[0]))
            if not np.array_equal(whole[origin : origin + axis.size], axis):
                raise different_grids(name, tiles[0].path, tile.path)
            placement[name] = Span(origin, axis.size)
    return placements


def _stitch(tiles: list[Source]) -> Source:
    if len(tiles) == 1:
        return tiles[0]
    placements = [_stated_placement(tile) for tile in tiles]
    if not all(placements):
        placements = _placements_by_axes(tiles)
    paths: dict[tuple[int, ...], str] = {}
    for tile, placement in zip(tiles, placements, strict=True):
        place = tuple(span.origin for span in placement.values())
        if paths.setdefault(place, tile.path) != tile.path:
            raise ValueError(
                f"{paths[place]} and {tile.path} hold the same tile at the same times. Open the"
                " tiles of one run, and of one face of a cubed sphere, at a time."
            )
    fields = {name: _stitch_field(name, tiles, placements) for name in tiles[0].fields}
    attrs = shared_attrs([tile.attrs for tile in tiles])
    attrs = {key: value for key, value in attrs.items() if not key.startswith("DOMAIN_")}
    return replace(tiles[0], fields=fields, attrs=attrs, stored_bytes=None)


def _stitch_field(name: str, tiles: list[Source], placements: list[Placement]) -> Field:
    """The variable over the smallest box that holds all the tiles."""
    first = tiles[0].fields[name]
    attrs = agreed_attrs(name, {tile.path: tile.fields[name].attrs for tile in tiles})
    for tile in tiles:
        sizes = tile.fields[name].sizes
        if tuple(sizes) != first.dims or any(
            size != first.sizes[dim] for dim, size in sizes.items() if dim not in placements[0]
        ):
            raise different_grids(name, tiles[0].path, tile.path, "dimensions")
    if not placements[0].keys() & set(first.dims):
        return first
    spans = [
        [placement.get(dim, Span(0, size)) for dim, size in first.sizes.items()]
        for placement in placements
    ]
    origins = np.array([[span.origin for span in own] for own in spans])
    starts = origins + [[span.halo_before for span in own] for own in spans]
    stops = origins + [[span.length - span.halo_after for span in own] for own in spans]
    corner = starts.min(axis=0)
    origins, starts, stops = ((each - corner).tolist() for each in (origins, starts, stops))
    arrays = [tile.fields[name].array for tile in tiles]
    # A tile that is all land has no file. Nothing there is sea, so an integer mask gets 0.
    is_plain_integer = first.array.dtype.kind in "iu" and "_FillValue" not in first.attrs
    tiled = Tiled(
        arrays,
        list(map(tuple, origins)),
        [tuple(map(slice, start, stop)) for start, stop in zip(starts, stops, strict=True)],
        tuple(np.max(stops, axis=0).tolist()),
        0 if is_plain_integer else missing_value(first.array.dtype, first.attrs),
    )
    attrs.pop("domain_decomposition", None)
    in_memory = all(isinstance(array, np.ndarray) for array in arrays)
    return Field(first.dims, tiled[...] if in_memory else tiled, attrs)
