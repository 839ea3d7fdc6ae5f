"""A case of a finished run, as the page shows it."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

from oceanverify.plot import labels
from oceanverify.report.manifest import Entry

REGION, DEPTH = "region", "depth_bins"
NO_LEAD = "No lead"
_COMPANIONS = ("_lower", "_upper")
_FIRST_METRICS = ("rmse", "bias", "mae", "tesd")
_NOT_OFFERED = ("n", "tesd_stderr", "abs_error_std")  # they are in the tables, but judge nothing
_HOUR = np.timedelta64(1, "h")


@dataclass
class ShownCase:
    """A manifest's entry, or its `part` for one member of an ensemble or component of a vector."""

    folder: Path
    entry: Entry
    known: dict[str, xr.Dataset]  # the tables in memory, by their paths in the manifest
    part: Mapping[Hashable, int] = field(default_factory=dict)
    part_name: str = ""

    @property
    def name(self) -> str:
        return "/".join(filter(None, [self.entry.name, self.part_name]))

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.entry.title, self.part_name]))

    def has(self, name: str) -> bool:
        return name in self.entry.tables

    def bytes_in(self, name: str) -> int:
        """The size of a table's file; 0 if it is gone, which reading it will report."""
        path = self.folder / self.entry.tables[name]
        return path.stat().st_size if path.is_file() else 0

    def table(self, name: str) -> xr.Dataset:
        path = self.entry.tables[name]
        if (table := self.known.get(path)) is None:
            try:
                table = xr.load_dataset(self.folder / path, engine="netcdf4", decode_timedelta=True)
            except OSError as error:
                raise ValueError(
                    f"{self.folder / path} cannot be read: {error.strerror}. Run again."
                ) from None
            if name != "map":  # which is large, and needed once
                self.known[path] = table
        return table.isel(self.part, drop=True, missing_dims="ignore") if self.part else table

    @cached_property
    def has_scores(self) -> bool:
        return self.has("scores") and bool(self.table("scores")["n"].any())

    @property
    def candidates(self) -> list[str]:
        """The models under test, which are all but the baseline."""
        entry = self.entry
        return [model for model in entry.models if model != entry.baseline] or entry.models

    def stand_in(self, model: str) -> str:
        """The model itself or, if this case lacks it, the case's first."""
        return model if model in self.entry.models else self.candidates[0]

    @cached_property
    def metrics(self) -> list[str]:
        """Those that have one value for each model and lead."""
        scores = self.table("scores")
        names = [
            str(name)
            for name, values in scores.items()
            if set(values.dims) == set(scores["n"].dims)
            and name not in _NOT_OFFERED
            and not str(name).endswith(_COMPANIONS)
        ]
        first = [name for name in _FIRST_METRICS if name in names]
        return list(dict.fromkeys([*first, *names]))

    @cached_property
    def level(self) -> float:
        """The level of the intervals, and so of the tests."""
        scores = self.table("scores").values()
        return next((float(each.attrs["level"]) for each in scores if "level" in each.attrs), 0.95)


def parts_of(whole: ShownCase) -> Iterator[ShownCase]:
    """A case, or one for each position on dimensions that the page has no control for."""
    n = whole.table("scores")["n"] if whole.has_scores else xr.DataArray()
    if not (dims := [dim for dim in n.dims if dim not in ("model", "lead")]):
        yield whole
        return
    for place in itertools.product(*(enumerate(labels.names_along(n[dim])) for dim in dims)):
        positions, names = zip(*place, strict=True)
        yield replace(
            whole, part=dict(zip(dims, positions, strict=True)), part_name=", ".join(names)
        )


class Leads:
    """The leads of all the cases, in one unit: days if each is a whole number of them."""

    def __init__(self, cases: Sequence[ShownCase]):
        scores = [case.table("scores") for case in cases]
        own = [table["lead"] for table in scores if "lead" in table.dims]
        hours = [lead.values / _HOUR for lead in own if lead.dtype.kind == "m"]
        self._in_days = all((each % 24 == 0).all() for each in hours)
        ranked = {
            text: (lead.dtype.kind != "m", number)
            for lead in own
            for text, number in zip(self.texts(lead), self.numbers(lead), strict=True)
        }
        self.all = [NO_LEAD] * (len(own) < len(cases)) + sorted(ranked, key=ranked.__getitem__)

    def numbers(self, lead: xr.DataArray) -> np.ndarray:
        if lead.dtype.kind == "m":
            return np.asarray(lead.values / _HOUR / (24 if self._in_days else 1))
        return lead.values if lead.dtype.kind in "fiu" else np.arange(lead.size)

    def units(self, lead: xr.DataArray) -> str:
        if lead.dtype.kind == "m":
            return "d" if self._in_days else "h"
        return labels.units_text(lead)

    def texts(self, lead: xr.DataArray) -> list[str]:
        if units := self.units(lead):
            return [f"{number:g} {units}" for number in self.numbers(lead)]
        return [f"step {text}" for text in labels.values_text(lead)]

    def of(self, case: ShownCase) -> list[str]:
        scores = case.table("scores")
        return self.texts(scores["lead"]) if "lead" in scores.dims else [NO_LEAD]
