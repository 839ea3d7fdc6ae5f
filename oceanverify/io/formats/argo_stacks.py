"""Small Argo files, stacked as they are stored and then read as one.

The data centres serve a file for each profile. To decode each alone, or even to parse each header,
would take many times longer than to read it.
"""

import struct
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from oceanverify.io.agreement import shared_attrs
from oceanverify.io.formats import ARGO, argo, format_by_name
from oceanverify.io.storage.classic import Header
from oceanverify.io.storage.files import LocalFile
from oceanverify.io.storage.reading import load
from oceanverify.io.storage.source import Attrs, Field, Source

PROFILES, LEVELS = "N_PROF", "N_LEVELS"
MOST_VALUES, MOST_BYTES = 2**16, 2**22
"""Of one variable of a small file, and of the whole file."""
MOST_TEMPLATES = 64
# Attributes that only describe, and that data centres word differently.
REMARKS = {"long_name", "comment", "resolution", "C_format", "FORTRAN_format"}


@dataclass(frozen=True)
class SmallFile:
    """The wanted variables of one file, as big-endian bytes."""

    path: str
    version: tuple[object, ...]
    attrs: Attrs
    profiles: int
    levels: int
    values: Mapping[str, bytes]
    fields: Mapping[str, Field]
    """Those of some file of the same kind."""
    kind: str
    """All that the reading of a file depends on, but its values and its numbers of them."""

    @classmethod
    def of(cls, stored: Source) -> "SmallFile | None":
        """None unless it is a small Argo file, with the data centres' dimensions."""
        profiles, levels = (stored.sizes.get(dim, 0) for dim in (PROFILES, LEVELS))
        if not 0 < profiles * levels <= MOST_VALUES or format_by_name(stored) is not ARGO:
            return None
        fields = argo.wanted_fields(stored)
        if not all(map(_can_stack, fields.values())):
            return None
        fields = load(replace(stored, fields=fields)).fields
        values = {name: f.values.astype(_stored_type(f)).tobytes() for name, f in fields.items()}
        kind = repr([(name, *_traits(fields[name])) for name in sorted(fields)])
        return cls(
            stored.path, stored.version, stored.attrs, profiles, levels, values, fields, kind
        )


def _can_stack(field: Field) -> bool:
    is_of_profiles = LEVELS not in field.dims and PROFILES not in field.dims[1:]
    has_values = field.size > 0 and field.array.dtype.kind in "fiuS"
    return has_values and (is_of_profiles or field.dims == (PROFILES, LEVELS))


def _stored_type(field: Field) -> np.dtype:
    return field.array.dtype.newbyteorder(">")


def _other_sizes(field: Field) -> dict[str, int]:
    return {dim: size for dim, size in field.sizes.items() if dim not in (PROFILES, LEVELS)}


def _traits(field: Field) -> tuple[object, ...]:
    attrs = {key: np.asarray(field.attrs[key]).tolist() for key in field.attrs.keys() - REMARKS}
    return field.dims, _other_sizes(field), field.array.dtype.str, sorted(attrs.items())


class Templates:
    """Reads classic files whose lists of variables were seen before, without parsing those."""

    def __init__(self) -> None:
        self._known: deque[_Template] = deque(maxlen=MOST_TEMPLATES)  # the last used first

    def learn(self, example: SmallFile) -> None:
        if (opened := _ClassicBytes.at(example.path)) is not None:
            self._known.appendleft(_Template(example, opened))

    def read(self, path: str) -> SmallFile | None:
        """None for any other file, and for a damaged one. The usual reader then has its turn."""
        if not self._known or (opened := _ClassicBytes.at(path)) is None:
            return None
        for template in self._known:
            if (file := template.read(opened)) is not None:
                self._known.remove(template)
                self._known.appendleft(template)
                return file
        return None


@dataclass(frozen=True)
class _ClassicBytes:
    """A whole classic file, with its header read up to the list of variables."""

    file: LocalFile
    header: Header
    sizes: dict[str, int]
    attrs: Attrs

    @classmethod
    def at(cls, path: str) -> "_ClassicBytes | None":
        try:
            if (file := LocalFile.at(path)).size > MOST_BYTES:
                return None
            with file.open() as stream:
                if (data := stream.read(4)) not in (b"CDF\1", b"CDF\2"):
                    return None
                data += stream.read(file.size)
            header = Header(data, version=data[3], place=8)
            sizes = {header.name(): header.count() for _ in header.entries()}
            return cls(file, header, sizes, header.attributes())
        except (OSError, KeyError, struct.error):
            return None


class _Template:
    """One list of variables. Files that share it differ in its sizes and offsets alone."""

    def __init__(self, example: SmallFile, opened: _ClassicBytes) -> None:
        header, self.example = opened.header, example
        self.start, self.dims = header.data[:4], list(opened.sizes)
        self.sizes = {d: n for f in example.fields.values() for d, n in _other_sizes(f).items()}
        offset = header.storage_form.format[-1]
        start = end = header.place
        form, numbers = ">", {}
        for number in header.entries():
            numbers[header.variable(list(opened.sizes.items())).name] = number
            # A description and a type, which must match; a size; and an offset.
            form += f"{header.place - end - struct.calcsize(f'>4x{offset}')}s4x{offset}"
            end = header.place
        self.form = struct.Struct(form)
        self.descriptions = self.form.unpack_from(header.data, start)[::2]
        # For each variable: its place in the list, how many of the dimensions of profiles and
        # levels it has, and its bytes for each of their elements.
        self.wanted = []
        for name, field in example.fields.items():
            others = _other_sizes(field)
            size = field.array.dtype.itemsize * prod(others.values())
            self.wanted.append((name, numbers[name], len(field.dims) - len(others), size))

    def read(self, opened: _ClassicBytes) -> SmallFile | None:
        data, place, sizes = opened.header.data, opened.header.place, opened.sizes
        has_dims = list(sizes) == self.dims and self.sizes.items() <= sizes.items()
        if not (has_dims and data.startswith(self.start) and place + self.form.size <= len(data)):
            return None
        found = self.form.unpack_from(data, place)
        profiles, levels = sizes[PROFILES], sizes[LEVELS]
        # A length of 0 marks the unlimited dimension, along which values do not lie side by side.
        if found[::2] != self.descriptions or not 0 < profiles * levels <= MOST_VALUES:
            return None
        offsets, elements, values = found[1::2], (1, profiles, profiles * levels), {}
        for name, number, ndim, size in self.wanted:
            if (end := offsets[number] + size * elements[ndim]) > len(data):
                return None
            values[name] = data[offsets[number] : end]
        file, like = opened.file, self.example
        version = file.size, *file.version
        return SmallFile(
            file.path, version, opened.attrs, profiles, levels, values, like.fields, like.kind
        )


def stacked(files: Sequence[SmallFile]) -> list[Source]:
    """One file for each kind among them, as a ragged array whose profiles know their files."""
    alike: dict[str, dict[int, SmallFile]] = {}
    for number, file in enumerate(files):
        alike.setdefault(file.kind, {})[number] = file
    return [_stack(numbered) for numbered in alike.values()]


def _stack(numbered: Mapping[int, SmallFile]) -> Source:
    files = list(numbered.values())
    profiles = [file.profiles for file in files]
    levels = np.repeat([file.levels for file in files], profiles)
    fields = {
        argo.FILE_NUMBER: Field((PROFILES,), np.repeat(list(numbered), profiles), {}),
        argo.LEVEL_COUNT: Field((PROFILES,), levels, {"sample_dimension": LEVELS}),
    }
    for name, field in files[0].fields.items():
        others, data = _other_sizes(field), b"".join([file.values[name] for file in files])
        values = np.frombuffer(data, _stored_type(field)).reshape(-1, *others.values())
        if PROFILES not in field.dims:  # what the whole file shares, each of its profiles has
            values = values.repeat(profiles, axis=0)
        dims = (LEVELS,) if LEVELS in field.dims else (PROFILES, *others)
        fields[name] = Field(dims, values.astype(field.array.dtype), field.attrs)
    return Source(files[0].path, fields, shared_attrs([file.attrs for file in files]))
