"""What the store holds for each period of a case, and what may be removed from it.

A period whose files are all at hand is used only under its exact key, and is otherwise computed.
One whose files have rolled away is served by the closest that was stored from the same archives,
and is marked if that is not exactly what a computation would give.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from oceanverify.batch import REVISION
from oceanverify.batch.integrity import Json
from oceanverify.batch.planning import Period, Plan
from oceanverify.batch.store import Key, Shelf
from oceanverify.batch.timeline import Fault, span_of
from oceanverify.report.manifest import Note

_OTHER_REVISION = (
    "Computed by a version of oceanverify with other results (revision {}, now {}), and its files"
    " are gone."
)
_CHANGED = "Its files or exclusions have changed since it was computed, and some files are gone."
_NOT_STORED = (
    "Its files are gone, and the store does not hold it under these settings. Change the settings"
    " back, restore the files or the store, or give the case a later `start`."
)


@dataclass
class Standing:
    """Each period of a case is in one of `stored`, `wanted`, `failed` and `empty`."""

    stored: list[Key] = field(default_factory=list)
    wanted: list[Period] = field(default_factory=list)  # to be computed
    failed: list[Note] = field(default_factory=list)
    empty: list[Note] = field(default_factory=list)
    outdated: dict[Key, Note] = field(default_factory=dict)  # among the stored

    def stand_in(self, key: Key, period: Period) -> None:
        """Let a stored period stand for one whose files are gone."""
        self.stored.append(key)
        if key.revision != REVISION:
            message = _OTHER_REVISION.format(key.revision, REVISION)
            self.outdated[key] = Note(period=_label(key), message=message)
        elif key.inputs != period.key.inputs:
            self.outdated[key] = Note(period=_label(key), message=_CHANGED)


def _note(period: str | None, faults: list[Fault]) -> Note:
    more = f" And {len(faults) - 1:,} more like it." * (len(faults) > 1)
    files = [fault.path for fault in faults if fault.path]
    return Note(period=period, files=files, message=faults[0].message + more)


def _label(key: Key) -> str:
    return key.first if key.first == key.last else f"{key.first} to {key.last}"


def _lost(label: str, damaged: list[Path], period: Period | None = None) -> Note:
    if not damaged:
        gone = [file.path for file in period.gone] if period else []
        return Note(period=label, files=gone, message=_NOT_STORED)
    message = (
        f"{damaged[0]} is damaged, and the files that it was computed from are gone. Restore"
        " it from a backup, or restore them."
    )
    return Note(period=label, files=[str(damaged[0])], message=message)


@dataclass
class History:
    """A case's plan beside its stored periods."""

    plan: Plan
    shelf: Shelf

    def standing(self) -> Standing:
        held, standing = self.shelf.periods(), Standing()
        by_days: dict[tuple[str, str], list[Key]] = {}
        for key in held:
            by_days.setdefault(key.days, []).append(key)
        rolled = [p for p in self.plan.periods if not (p.faults or p.can_run or p.key in held)]
        stand_ins = {p.key: self._closest(p, by_days.get(p.key.days, [])) for p in rolled}
        lost = [p for p in rolled if not (stand_ins[p.key] or p.why_empty)]
        months = self._months_over(lost, by_days)
        damaged = self.shelf.damaged()
        standing.failed += [_note(None, [fault]) for fault in self.plan.unplaced]
        for period in self.plan.periods:
            if month := next((m for m in months if m.first <= period.key.first <= m.last), None):
                if month.first == period.key.first:
                    standing.stand_in(month, months[month])
            elif period.faults:
                standing.failed.append(_note(period.label, period.faults))
            elif period.key in held:
                standing.stored.append(period.key)
            elif closest := stand_ins.get(period.key):
                standing.stand_in(closest, period)
            elif period.can_run:
                standing.wanted.append(period)
            elif period.why_empty:
                standing.empty.append(Note(period=period.label, message=period.why_empty))
            else:
                paths = [p for k, p in damaged.items() if k.first <= period.key.first <= k.last]
                standing.failed.append(_lost(period.label, paths, period))
        first, last = self.plan.asked_days
        for key in sorted(damaged) if self.plan.is_rolling else ():
            # A damaged period before the plan's first day: the catalogue has been lost too.
            if first <= key.first < self.plan.days[0] and key.last <= last:
                standing.failed.append(_lost(_label(key), [damaged[key]]))
        return standing

    def _closest(self, period: Period, keys: list[Key]) -> Key | None:
        """Of those stored for a period's days, the one that can best stand for it."""
        if same := [key for key in keys if key.inputs == period.key.inputs]:
            return max(same, key=lambda key: (key.revision == REVISION, key.revision, key))
        if period.why_empty:
            return None
        records = {key: record for key in keys if (record := self.shelf.record(key))}
        own = [key for key, record in records.items() if self._is_own(record, period)]
        return max(own, key=lambda key: records[key]["computed"], default=None)

    def _is_own(self, record: Json, period: Period) -> bool:
        """Whether a period came from this case's archives, and not from another experiment's."""
        return all(
            archive in self.plan.timelines[role].archives
            or any(version == file.version for file in period.files.get(role, ()))
            for role, files in record["inputs"].items()
            for archive, _, version in files
        )

    def _months_over(
        self, lost: list[Period], by_days: dict[tuple[str, str], list[Key]]
    ) -> dict[Key, Period]:
        """Months, or parts of them, that hold days which were never stored on their own."""
        found: dict[Key, Period] = {}
        start, end = self.plan.days
        spans = [(first, last) for first, last in by_days if start <= first < last <= end]
        # The longest comes first of those that start on one day.
        for first, last in sorted(sorted(spans, reverse=True), key=lambda days: days[0]):
            is_free = all(key.last < first for key in found)
            if is_free and any(first <= period.key.first <= last for period in lost):
                period = self.plan.period(first, *span_of(first, last))
                if key := self._closest(period, by_days[first, last]):
                    found[key] = period
        return found

    @cached_property
    def _at_hand(self) -> set[tuple[str, str]]:
        files = (file for own in self.plan.files().values() for file in own)
        return {(file.archive, file.name) for file in files if not file.is_gone}

    def prune(self, new: list[Key]) -> None:
        """Remove what these periods supersede, but only if every file of it is still there."""
        held = self.shelf.periods()
        new = [key for key in new if key in held]
        days = {key.days for key in new}
        longer = [key for key in new if key.first < key.last]
        for old in held - {period.key for period in self.plan.periods}:
            is_covered = old.days in days or any(
                key.first <= old.first < old.last <= key.last for key in longer
            )
            if is_covered and old.revision <= REVISION and (record := self.shelf.record(old)):
                inputs = (row for files in record["inputs"].values() for row in files)
                if all((archive, name) in self._at_hand for archive, name, _ in inputs):
                    self.shelf.remove(old)
        self.shelf.sweep()
