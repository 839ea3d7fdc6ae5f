"""The conventions of observation files. A new format is one entry in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass

from oceanverify.io.formats import argo, assimilation, cf_points, class4, ghrsst, oceansites
from oceanverify.io.own_times import with_dates
from oceanverify.io.points import Points, ReadOptions
from oceanverify.io.storage.decoding import decode
from oceanverify.io.storage.source import Source


@dataclass(frozen=True)
class Format:
    """How to know one kind of file, and how to turn it into points."""

    name: str
    """As messages call such a file."""
    recognises: Callable[[Source], bool]
    to_points: Callable[[Source, ReadOptions], Points] = cf_points.read
    prepare: Callable[[Source], Source] | None = None
    """Before decoding: drops what is not needed, and says in CF's terms what the format defines."""
    options: tuple[str, ...] = ()
    """Those of `ReadOptions` that it has a use for."""

    def read(self, source: Source, options: ReadOptions) -> Points:
        options.refuse_others(self.options, source.path, self.name)
        return self.to_points(source, options)


ARGO = Format("an Argo file", argo.recognises, argo.read, argo.prepare, ("data_mode",))
# These are known by their names and attributes alone. The most particular come first.
FORMATS = (
    Format("a Class 4 file", class4.recognises, class4.read),
    Format("an IODA file", assimilation.is_ioda, prepare=assimilation.ioda),
    Format("a NEMO feedback file", assimilation.is_feedback, prepare=assimilation.feedback),
    Format("an EN4 file", assimilation.is_en4, prepare=assimilation.en4),
    ARGO,
    Format("a GHRSST swath", ghrsst.recognises, ghrsst.read),
    Format(
        "an OceanSITES file",
        oceansites.recognises,
        oceansites.read,
        options=("data_mode", "position"),
    ),
)
CF_POINTS = Format("a file with no data modes", cf_points.recognises, options=("position",))


def format_by_name(stored: Source) -> Format | None:
    return next((known for known in FORMATS if known.recognises(stored)), None)


def recognise(stored: Source) -> tuple[Source, Format | None]:
    """A file as stored, decoded, with the format of its points. A grid has none."""
    known = format_by_name(stored)
    prepared = known.prepare(stored) if known and known.prepare else stored
    source = with_dates(decode(prepared))
    return source, known or (CF_POINTS if CF_POINTS.recognises(source) else None)
