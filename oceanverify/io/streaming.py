"""The points of all files as one Dataset: in memory, or lazy once there are too many for that.

Lazy points are read once on opening, a part at a time, to check them, count them and find their
repeats. Nothing of their values is kept, so memory does not grow with their number.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import xarray as xr

from oceanverify.chunks import Lazy, in_threads, thread_count
from oceanverify.chunks.gathering import ChunkSummary, with_summaries
from oceanverify.chunks.reading import lazy_columns
from oceanverify.io.parts import HANDY_SIZE, OpenPart, Part, ahead
from oceanverify.io.point_axes import AXES, LABELS
from oceanverify.io.points import Points, at_each_sample, join, joined_values
from oceanverify.io.repeat_search import Keys, PartSurvey, RepeatSearch
from oceanverify.io.repeats import Repeats
from oceanverify.io.samples import RUN
from oceanverify.io.storage.remote import CONCURRENT_REQUESTS

MOST_IN_MEMORY = 2**22
"""Points, unless the user asks for all of them or for chunks."""
MOST_THREADS = 8
"""Each holds a part in memory."""
MOST_EXAMPLES = 100
"""Of parts, before they are joined into one."""


def gather(opened: Iterator[OpenPart], is_lazy: bool | None) -> xr.Dataset:
    """Without `is_lazy`, the number of points decides."""
    first = next(opened)
    threads = CONCURRENT_REQUESTS if first.part.is_remote else min(thread_count(), MOST_THREADS)
    search, parts, counts, examples, held, total = RepeatSearch(), [], [], [], [], 0
    for part, points, survey, keys in ahead(_read, chain([first], opened), threads):
        search.add(survey, keys)
        parts.append(part)
        counts.append(points.count)
        examples.append(points.example())
        if len(examples) > MOST_EXAMPLES:
            examples = [join(examples).example()]
        held.append(points)
        total += points.count
        if total and (total > MOST_IN_MEMORY if is_lazy is None else is_lazy):
            held.clear()
    example = join(examples).example()
    found = search.finish(held.__getitem__ if held else lambda n: parts[n].read(), threads)
    known = [_KnownPart(p, count, *own) for p, count, own in zip(parts, counts, found, strict=True)]

    if held:
        kept = [each.repeats.removed_from(p) for each, p in zip(known, held, strict=True)]
        names = _column_names(example)
        arrays = in_threads(_JoinedParts(kept, example).__getitem__, names, threads)
        dataset = _as_dataset(example, dict(zip(names, arrays, strict=True)))
    else:
        dataset = _as_dataset(example, _lazy_arrays(known, example))
    if dropped := sum(each.repeats.dropped.size for each in known):
        dataset.attrs["dropped_repeats"] = dropped
    return dataset


def _read(opened: OpenPart) -> tuple[Part, Points, PartSurvey, Keys | None]:
    points = opened.read()
    return opened.part, points, *PartSurvey.of(points)


def _column_names(example: Points) -> list[str]:
    """The variables that lie on `obs` in the Dataset. A label does, even if all share it."""
    varying, labels = example.varying(), LABELS.keys() & example.coords
    return [n for n, v in example.variables.items() if n in varying or (n in labels and not v.ndim)]


def _as_dataset(example: Points, arrays: Mapping[str, "np.ndarray | Lazy"]) -> xr.Dataset:
    variables = {
        name: xr.Variable((*v.dims[:-1], "obs"), arrays[name], v.attrs, fastpath=True)
        if name in arrays
        else v
        for name, v in example.variables.items()
    }
    return xr.Dataset(variables, attrs=example.attrs).set_coords(example.coords)


@dataclass(frozen=True)
class _JoinedParts:
    """Gives some parts the variables and types of the whole, which `example` shows."""

    parts: Sequence[Points]
    example: Points

    def __getitem__(self, name: str) -> np.ndarray:
        like = self.example.variables[name]
        if not like.ndim:  # which takes no room
            return np.broadcast_to(like.values, sum(part.count for part in self.parts))
        dim = str(like.dims[-1])
        values = joined_values(self.parts, name, like, dim).astype(like.dtype, copy=False)
        if dim == RUN:
            return at_each_sample(values, np.concatenate([part.runs for part in self.parts]))
        return values


@dataclass(frozen=True)
class _KnownPart:
    """A part that has been read once."""

    part: Part
    count: int
    survey: PartSurvey
    repeats: Repeats

    @property
    def length(self) -> int:
        """Without its repeats."""
        return self.count - self.repeats.dropped.size

    def read(self) -> Points:
        points = self.part.read()
        if points.count != self.count:
            raise ValueError(f"{points.path} has changed since it was opened. Open it again.")
        return self.repeats.removed_from(points)


@dataclass(frozen=True)
class _Reader:
    """The parts that one task reads."""

    parts: list[_KnownPart]
    example: Points

    def __dask_tokenize__(self) -> object:
        return [known.part.__dask_tokenize__() for known in self.parts]

    def __call__(self) -> _JoinedParts:
        return _JoinedParts([known.read() for known in self.parts if known.length], self.example)

    @property
    def length(self) -> int:
        return sum(known.length for known in self.parts)

    def summary(self) -> ChunkSummary | None:
        surveys = [known.survey for known in self.parts]
        if any(survey.period is None for survey in surveys):
            return None
        times = np.array([survey.period for survey in surveys], "M8[ns]")
        may_repeat = not all(survey.are_distinct for survey in surveys)
        return ChunkSummary(np.fmin.reduce(times, None), np.fmax.reduce(times, None), may_repeat)


def _lazy_arrays(parts: list[_KnownPart], example: Points) -> dict[str, Lazy]:
    readers, length = [_Reader([], example)], 0
    for known in parts:
        if length and known.length and length + known.length > HANDY_SIZE:
            readers.append(_Reader([], example))
            length = 0
        readers[-1].parts.append(known)
        length += known.length
    examples = {name: example.values(name) for name in _column_names(example)}
    arrays = lazy_columns(readers, [reader.length for reader in readers], examples)

    # A file that was too small to slice can still be too large to pair in one task.
    chunks = [_even_lengths(reader.length) for reader in readers]
    if max(map(len, chunks)) > 1:
        lengths = tuple(chain.from_iterable(chunks))
        arrays = {name: array.rechunk({-1: lengths}) for name, array in arrays.items()}
    summaries = [summary for reader in readers if (summary := reader.summary())]
    if len(summaries) == len(readers):
        places = [arrays[name] for name in AXES if name in arrays and name != "time"]
        each = [summary for summary, own in zip(summaries, chunks, strict=True) for _ in own]
        arrays["time"] = with_summaries(arrays["time"], places, each)
    return arrays


def _even_lengths(length: int) -> list[int]:
    ends = np.linspace(0, length, max(round(length / HANDY_SIZE), 1) + 1).astype(int).tolist()
    return [stop - start for start, stop in pairwise(ends)]
