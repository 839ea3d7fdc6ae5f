"""`ov.drift`: particles carried by a model's currents, beside drifters or a reference model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import xarray as xr

from oceanverify.cf.calendars import DAY
from oceanverify.cf.sphere import distance_between, unit_vectors
from oceanverify.derivation.inputs import Ingredients, QcRule
from oceanverify.derivation.tracks import FASTEST_DRIFT, Tracks
from oceanverify.pairing.advection import BEACHED, LOST, Flow, Flows, Paths, flows_of
from oceanverify.pairing.stencil import ranges
from oceanverify.spelling import typed

Array = np.ndarray
Seeds = tuple[npt.ArrayLike, npt.ArrayLike]
MOST_SEEDS = 10_000
_DESCRIBED = {
    "separation": {"long_name": "mean distance from the reference", "units": "km"},
    "skill": {"long_name": "mean Liu-Weisberg skill", "units": "1"},
    "n": {"long_name": "particles scored"},
    "beached": {"long_name": "particles that have run aground"},
    "lost": {"long_name": "particles that have left the model's domain or period"},
}


def drift(
    model: xr.Dataset | Mapping[str, xr.Dataset],
    drifters: xr.Dataset,
    days: int,
    *,
    depth: float | None = None,
    seeds: Seeds | None = None,
    qc: QcRule = None,
) -> xr.Dataset:
    """How far particles in a model's currents stray from drifters, by day of drift.

    Parameters
    ----------
    model : Dataset or mapping
        Currents, as a series or as runs. A mapping of names to models gives a `model` dimension.
    drifters : Dataset
        Tracks, from which a particle starts each day, or at the start of each run. Or the currents
        of a reference model, in which particles start from `seeds`.
    days : int
        How long each particle drifts.
    depth : float, optional
        In metres, such as 15 for a drogue. By default the top level.
    seeds : (latitudes, longitudes), optional
        For a reference model. By default its sea points, thinned to at most 10,000.
    qc : optional
        The rule for the drifters' flags of position and time.

    Returns
    -------
    Dataset
        Along `day`: the mean `separation` in km and the mean `skill` (Liu and Weisberg 2011) of the
        `n` particles afloat in every model, and how many have been `beached` or `lost`.
    """
    if days != int(days) or days < 1:
        raise ValueError(f"{typed(days=days)} is not a whole number of days, from 1.")
    models = {"": model} if isinstance(model, xr.Dataset) else model
    flows = [flows_of(dataset, depth, "forecast") for dataset in models.values()]
    reference = _reference(drifters, depth, seeds, qc)
    tracks, paths = [], []
    for run in _shared_runs([*flows, *reference.flows]):
        chosen = [_of_run(each, run) for each in flows]
        first, last = max(flow.first for flow in chosen), min(flow.last for flow in chosen)
        starts, track = reference.tracks(run, first, last, int(days))
        is_inside = np.all([flow.holds(track[:, 0]) for flow in chosen], axis=0)
        tracks.append(track[is_inside])
        paths.append(
            [flow.carry(tracks[-1][:, 0], starts[is_inside], int(days)) for flow in chosen]
        )
    if not sum(map(len, tracks)):
        raise ValueError("No drifter or seed is in the model's domain for a day within its period.")
    table = _scores(np.concatenate(tracks), [Paths.joined(own) for own in zip(*paths, strict=True)])
    table = table.assign_attrs(drift=f"at {'the top level' if depth is None else f'{depth:g} m'}")
    return table.isel(model=0) if isinstance(model, xr.Dataset) else table.assign(model=list(model))


def _of_run(flows: Flows, run: float | None) -> Flow:
    """A series serves for every run."""
    return flows[None] if None in flows else flows[run]


def _shared_runs(models: Sequence[Flows]) -> list[float | None]:
    runs = [set(flows) for flows in models if None not in flows]
    if runs and not set.intersection(*runs):
        raise ValueError("The models have no run with the same start.")
    return sorted(set.intersection(*runs)) if runs else [None]  # type: ignore[type-var]


def _scores(tracks: Array, paths: Sequence[Paths]) -> xr.Dataset:
    """Positions are unit vectors along (particle, day), from day 0; NaN where there is none."""
    separation = np.array([distance_between(own.points, tracks)[:, 1:] for own in paths])
    travelled = np.cumsum(distance_between(tracks[:, 1:], tracks[:, :-1]), axis=1)
    is_tracked = ~np.isnan(travelled)
    is_scored = is_tracked & ~np.isnan(separation).any(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        strayed = np.cumsum(separation, axis=2)
        skill = 1 - np.where(strayed == 0, 0, strayed / np.cumsum(travelled, axis=1)).clip(max=1)
        n = is_scored.sum(axis=0)
        columns = {
            "separation": np.where(is_scored, separation, 0).sum(axis=1) / n / 1e3,
            "skill": np.where(is_scored, skill, 0).sum(axis=1) / n,
            "n": np.tile(n, (len(paths), 1)),
        }
    for name, fate in (("beached", BEACHED), ("lost", LOST)):
        met = np.array([own.fate == fate for own in paths])[..., None]
        columns[name] = (met & np.isnan(separation) & is_tracked).sum(axis=1)
    day = ("day", np.arange(1, tracks.shape[1]), {"long_name": "days of drift"})
    variables = {name: (("model", "day"), v, _DESCRIBED[name]) for name, v in columns.items()}
    return xr.Dataset(variables, {"day": day})


def _reference(
    dataset: xr.Dataset, depth: float | None, seeds: Seeds | None, qc: QcRule
) -> "_Drifters | _Seeded":
    if (tracks := Tracks.of(Ingredients.of(dataset, qc, "observations"))) is None:
        return _Seeded([flows_of(dataset, depth, "reference")], seeds)
    if seeds is not None:
        raise ValueError("Particles start at the drifters; seeds are for a reference model.")
    return _Drifters(tracks)


@dataclass(frozen=True)
class _Drifters:
    observed: Tracks
    flows: Sequence[Flows] = ()

    def tracks(
        self, run: float | None, first: float, last: float, days: int
    ) -> tuple[Array, Array]:
        """When each piece of track starts, between `first` and `last`, and its daily positions."""
        born, ended = self.observed.spans
        begin = np.maximum(first, born)
        whole_days = (np.minimum(last, ended) - begin) // DAY
        # Later starts need the whole drift, so that every day scores the same particles.
        counts = np.maximum(whole_days - days + 1, 1) if run is None else begin == first
        counts = np.where(whole_days >= 1, counts, 0).astype(int)
        drifter = np.repeat(np.arange(len(begin)), counts)
        starts = begin[drifter] + DAY * ranges(0 * counts, counts)
        times = starts[:, None] + DAY * np.arange(days + 1)
        tracks = self.observed.positions(drifter[:, None], times)
        is_drifting = distance_between(tracks[:, 1:], tracks[:, :-1]) <= FASTEST_DRIFT * DAY
        tracks[:, 1:][~np.logical_and.accumulate(is_drifting, axis=1)] = np.nan
        return starts[is_drifting[:, 0]], tracks[is_drifting[:, 0]]


@dataclass(frozen=True)
class _Seeded:
    """A reference model, whose own particles stand for drifters while they are afloat."""

    flows: Sequence[Flows]
    seeds: Seeds | None

    def tracks(
        self, run: float | None, first: float, last: float, days: int
    ) -> tuple[Array, Array]:
        flow = _of_run(self.flows[0], run)
        start = max(first, flow.first)
        start = start if np.isfinite(start) else 0.0  # steady currents on both sides
        if self.seeds is None:
            points = flow.sea_points(MOST_SEEDS)
        else:
            latitude, longitude = (np.ravel(a) for a in np.broadcast_arrays(*self.seeds))
            points = unit_vectors(longitude, latitude)
        if min(last, flow.last) - start < DAY or (run is not None and start > first):
            points = points[:0]
        starts = np.full(len(points), start)
        return starts, flow.carry(points, starts, days).points
