"""The scorecard in a few plain sentences, which claim no more than its cells show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, SupportsFloat

import numpy as np
import xarray as xr

from oceanverify.plot import labels
from oceanverify.report.case import NO_LEAD, Leads, ShownCase
from oceanverify.report.scorecard import BETTER, SAME, WORSE, Scorecard

_MOST_NAMED = 3  # cases, platforms or leads in one sentence
_LARGE_BIAS = 0.5  # over the RMSE; it is then a quarter of the mean square error
_LARGE_QC_CHANGE = 0.05


class Finding(NamedTuple):
    kind: str  # its mark on the page: "better", "worse", "warning" or "plain"
    heading: str
    text: str  # a line for each case


def verdicts(cards: Sequence[Scorecard], leads: Leads, metric: str, model: str) -> list[Finding]:
    """What the scorecard shows for one choice of metric and model."""
    lines = [_Line(c, leads, metric, model) for c in cards if metric in c.case.metrics]
    found = []
    for kind, verdict in (("better", BETTER), ("worse", WORSE)):
        chosen = [line for line in lines if (line.verdicts[0] == verdict).any()]
        chosen.sort(key=lambda line: -np.nanmax(verdict * line.changes[0]))  # the largest first
        phrases = [line.where(verdict) for line in chosen]
        if phrases:
            heading = f"{kind.capitalize()} than the baseline in {_share(phrases, lines)}"
            if not all((line.verdicts[0] == verdict).all() for line in chosen):
                heading += ", at some leads or all" if len(chosen) > 1 else ", at some leads"
            found.append(Finding(kind, heading, _by_case(phrases)))
    found += _worse_in_parts(lines)
    if tied := [line.title for line in lines if line.is_tied]:
        heading = f"No significant difference in {_share(tied, lines)}"
        found.append(Finding("plain", heading, _by_case(tied)))
    if untested := [line.score for line in lines if np.isnan(line.verdicts[0]).all()]:
        heading = f"Not tested against a baseline in {_share(untested, lines)}"
        found.append(Finding("plain", heading, _by_case(untested)))
    return found


def cautions(cards: Sequence[Scorecard], leads: Leads, model: str) -> list[Finding]:
    """What a reader should know before blaming a model, whatever the metric."""
    cases = [card.case for card in cards]
    found = []
    if suspects := [text for case in cases for text in _suspects(case, case.stand_in(model))]:
        found.append(Finding("warning", "Suspect observations", _by_case(suspects)))
    if changes := [each for case in cases for each in _qc_change(case, leads, model)]:
        found.append(Finding("plain", "Quality control matters", max(changes)[1]))
    if biases := [each for card in cards for each in _bias(_Line(card, leads, "bias", model))]:
        found.append(Finding("plain", "The largest bias, for its RMSE", max(biases)[1]))
    return found


class _Line:
    """What one line of a finding is about: a case's cells for one metric and model."""

    def __init__(self, card: Scorecard, leads: Leads, metric: str, model: str):
        self.card, self.metric = card, metric
        self.leads = list(map(_unbroken, leads.of(card.case)))
        self.model = card.case.stand_in(model)
        self.title = card.case.title + f" (“{self.model}”)" * (self.model != model)
        self.verdicts, self.changes = self.cells("verdict"), self.cells("change")
        self.first = int(np.isfinite(self.cells("score")[0]).argmax())

    def cells(self, name: str) -> np.ndarray:
        return self.card.at(name, self.metric, self.model)

    @property
    def is_tied(self) -> bool:
        return set(self.verdicts[0][np.isfinite(self.verdicts[0])]) == {SAME}

    @property
    def score(self) -> str:
        """The score at the first lead that has one."""
        scores = self.card.case.table("scores")[self.metric]
        is_signed = labels.is_two_sided(self.metric) and labels.best_of(self.metric) == 0
        value = _amount(self.cells("score")[0, self.first], scores, is_signed)
        return f"{self.title}: {labels.short_name(scores)} {value}{_at([self.leads[self.first]])}"

    def where(self, verdict: int) -> str:
        chosen = np.flatnonzero(self.verdicts[0] == verdict)
        sizes = dict.fromkeys(map(_percent, np.sort(np.abs(self.changes[0, chosen]))[[0, -1]]))
        names = [self.leads[each] for each in chosen]
        if len(chosen) == len(self.leads) > 1:
            when = " at every lead"
        elif len(chosen) <= _MOST_NAMED:
            when = _at(names)
        elif (np.diff(chosen) == 1).all():
            when = f" from {names[0]} to {names[-1]}"
        else:
            when = f" at {len(chosen)} of {len(self.leads)} leads"
        return f"{self.title}: by {' to '.join(sizes)}{when}"


def _amount(value: SupportsFloat, score: xr.DataArray, signed: bool = False) -> str:
    """Three significant figures, in the units of a score."""
    value, sign = float(value), "+" * signed
    if not np.isfinite(value):
        return "no score"
    text = f"{value:{sign},.0f}" if abs(value) >= 99.95 else f"{value:{sign}#.3g}" if value else "0"
    units = labels.units_text(score)
    units = f"× {units}" if units.startswith("10") else units
    return f"{text.replace('-', '−')}\N{NO-BREAK SPACE}{units}".strip()


def _percent(value: float) -> str:
    """Rounded as in the scorecard's cells."""
    return f"{value:,.{int(value < 9.95)}f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else items[0]


def _unbroken(lead: str) -> str:
    return lead if lead == NO_LEAD else lead.replace(" ", "\N{NO-BREAK SPACE}")


def _at(leads: list[str]) -> str:
    return "" if leads == [NO_LEAD] else f" at {listed(leads)}"


def _share(some: Sequence[object], cases: Sequence[object]) -> str:
    return f"{len(some)} of {counted(len(cases), 'case')}"


def _some(items: Sequence[str], noun: str) -> list[str]:
    rest = len(items) - _MOST_NAMED
    return [*items[:_MOST_NAMED], counted(rest, f"more {noun}")] if rest > 1 else list(items)


def _by_case(phrases: Sequence[str]) -> str:
    lines = _some(phrases, "case")
    return "\n".join(f"{'And ' * (line not in phrases)}{line}." for line in lines)


def _worse_in_parts(lines: Sequence[_Line]) -> Iterator[Finding]:
    """Regions and depths that are worse at a lead at which their case as a whole is not."""
    worse = [
        (line.changes[row, lead], f"{line.title}, {line.card.rows[row].name}", line.leads[lead])
        for line in lines
        for row, lead in np.argwhere((line.verdicts == WORSE) & (line.verdicts[0] != WORSE))
    ]
    if worse:
        change, place, lead = max(worse)
        count = len({each[1] for each in worse})
        heading = f"Worse in {count} {'regions or depths' if count > 1 else 'region or depth'}"
        text = f"{place}: by {_percent(change)}{_at([lead])}."
        yield Finding("worse", heading, f"Most of all in {text}" if count > 1 else text)


def _suspects(case: ShownCase, model: str) -> Iterator[str]:
    if not case.has("suspects"):
        return
    table = case.table("suspects").sel(model=model)
    p_values = table["p_adjusted"].where(table["suspect"]).to_series().dropna().sort_values()
    if len(p_values):
        names = listed(_some([str(name) for name in p_values.index], "platform"))
        without, every = (_amount(table[n], table[n]) for n in ("rmse_without", "rmse_all"))
        them = "it" if len(p_values) == 1 else "them"
        rmse = "the RMSE" + " over all leads" * ("lead" in case.table("scores").dims)
        yield f"{case.title}: {names}. Without {them} {rmse} would be {without}, not {every}"


def _qc_change(case: ShownCase, leads: Leads, model: str) -> Iterator[tuple[float, str]]:
    if not case.has("stages"):
        return
    stages = case.table("stages")
    rmse = stages["rmse"].sel(model=case.stand_in(model)).transpose(..., "stage")
    for lead, (first, *_, last) in zip(leads.of(case), np.atleast_2d(rmse.values), strict=True):
        if first > 0 and np.isfinite(last):
            if (change := abs(last / first - 1)) > _LARGE_QC_CHANGE:
                is_raw = stages.attrs.get("comparison") == "raw against adjusted"
                cause = "adjusted values" if is_raw else "delayed-mode data"
                sizes = f"{_amount(last, rmse)}, not {_amount(first, rmse)}"
                when = _at([_unbroken(lead)])
                yield change, f"{case.title}: with {cause} the RMSE{when} is {sizes}."
            return


def _bias(line: _Line) -> Iterator[tuple[float, str]]:
    """Only a bias whose interval excludes zero."""
    bias, lower, upper = (
        line.cells(name)[0, line.first] for name in ("score", "score_lower", "score_upper")
    )
    rmse = line.card.at("score", "rmse", line.model)[0, line.first]
    if lower * upper > 0 and abs(bias) > _LARGE_BIAS * rmse:
        side = "high" if bias > 0 else "low"
        yield abs(bias) / rmse, f"{line.score}, so the model runs too {side}."
