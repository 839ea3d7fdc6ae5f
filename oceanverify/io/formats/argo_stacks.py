"""Small Argo files, stacked as they are stored and then read as one.

The data centres serve a file for each profile. To decode each alone, or even to parse each header,
would take many times longer than to read it.
"""

import struct
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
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
    """Reads classic files whose headers have a known shape, without parsing those."""

    def __init__(self) -> None:
        self._known: deque[_Template] = deque(maxlen=MOST_TEMPLATES)  # the last used first

    def learn(self, example: SmallFile) -> None:
        if data := _classic_bytes(LocalFile.at(example.path)):
            self._known.appendleft(_Template(example, data))

    def read(self, path: str) -> SmallFile | None:
        """None for any other file, and for a damaged one. The usual reader then has its turn."""
        with suppress(OSError, KeyError, struct.error):
            if not self._known or not (data := _classic_bytes(file := LocalFile.at(path))):
                return None
            for template in self._known:
                if small := template.read(file, data):
                    self._known.remove(template)
                    self._known.appendleft(template)
                    return small
        return None


def _classic_bytes(file: LocalFile) -> bytes | None:
    with file.open() as stream:
        start = stream.read(4)
        is_wanted = start in (b"CDF\1", b"CDF\2") and file.size <= MOST_BYTES
        return start + stream.read(file.size) if is_wanted else None


class _Template:
    """The header of one file, with gaps for its sizes, offsets and global attributes."""

    def __init__(self, example: SmallFile, data: bytes) -> None:
        self.example, self.version = example, data[3]
        header = Header(data, self.version, place=8)
        # In both forms, bytes that must match alternate with numbers that may differ.
        form, dims, end = "8x", [], header.place
        for _ in header.entries():
            dims.append((header.name(), header.count()))
            form, end = f"{form}{header.place - end - 4}sI", header.place
        self.dims_form, self.dims = struct.Struct(f">{form}"), [name for name, _ in dims]
        self.dims_text = self.dims_form.unpack_from(data)[::2]
        self.sizes = {d: n for f in example.fields.values() for d, n in _other_sizes(f).items()}

        header.attributes()
        start = end = header.place
        form, names, numbers = "", [], "4xI" if self.version == 1 else "4xQ"  # size and offset
        for _ in header.entries():
            names.append(header.variable(dims).name)
            length = header.place - end - struct.calcsize(f">{numbers}")
            form, end = f"{form}{length}s{numbers}", header.place
        self.variables_form = struct.Struct(f">{form}")
        self.variables_text = self.variables_form.unpack_from(data, start)[::2]
        # For each variable: its place in the list, how many of the dimensions of profiles and
        # levels it has, and its bytes for each of their elements.
        self.wanted = []
        for name, field in example.fields.items():
            others = _other_sizes(field)
            size = field.array.dtype.itemsize * prod(others.values())
            self.wanted.append((name, names.index(name), len(field.dims) - len(others), size))

    def read(self, file: LocalFile, data: bytes) -> SmallFile | None:
        dims = self.dims_form.unpack_from(data)
        if data[3] != self.version or dims[::2] != self.dims_text:
            return None
        sizes = dict(zip(self.dims, dims[1::2], strict=True))
        profiles, levels = sizes[PROFILES], sizes[LEVELS]
        # A length of 0 marks the unlimited dimension, along which values do not lie side by side.
        if not (0 < profiles * levels <= MOST_VALUES and self.sizes.items() <= sizes.items()):
            return None
        start = self.dims_form.size
        end = Header(data, self.version, start).end_of_attributes(start)
        variables = self.variables_form.unpack_from(data, end)
        if variables[::2] != self.variables_text:
            return None
        offsets, elements, values = variables[1::2], (1, profiles, profiles * levels), {}
        for name, number, ndim, size in self.wanted:
            if (stop := offsets[number] + size * elements[ndim]) > len(data):
                return None
            values[name] = data[offsets[number] : stop]
        attrs, like = _attributes(data[start:end]), self.example
        version = file.size, *file.version
        return SmallFile(
            file.path, version, attrs, profiles, levels, values, like.fields, like.kind
        )


@lru_cache(maxsize=64)
def _attributes(data: bytes) -> Attrs:
    return Header(data, version=1, place=0).attributes()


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
    attrs = {id(file.attrs): file.attrs for file in files}  # many files share theirs
    return Source(files[0].path, fields, shared_attrs(list(attrs.values())))
