"""One self-contained page from the results of a run, within a limit on its size."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path

import jinja2
import xarray as xr

from oceanverify.plot import labels
from oceanverify.report.case import DEPTH, REGION, Leads, ShownCase, parts_of
from oceanverify.report.drafts import replacing
from oceanverify.report.findings import cautions, counted, listed, verdicts
from oceanverify.report.manifest import PAGE, read_manifest
from oceanverify.report.maps import maps_of
from oceanverify.report.packing import FULL, SHORT, Json, packed_table
from oceanverify.report.scorecard import Scorecard

_ASSETS = Path(__file__).with_name("assets")
_MOST_PERIODS = 100  # that are listed as failed or empty
_SCRIPTS = ("data.js", "tables.js", "scorecard.js", "traces.js", "figures.js", "explorer.js")
MOST_BYTES = 19_000_000  # with the plotting library, the page can still be sent by e-mail
_MAP_VALUES = 2_400_000  # for all the cases together
_LONG_TABLE = 20_000  # values of one variable, beyond which fewer digits are kept
_NEVER_SHOWN = ("moments", "map")
_OUTCOMES = {
    "total": "All possible pairs",
    "used": "Scored",
    "masked": "Left out by the mask",
    "excluded": "Excluded by the config",
    "missing_observation": "No observed value, as under cloud or on land",
    "rejected": "Rejected by quality control",
    "impossible": "An impossible observed value",
    "repeated": "A repeat of another cell or observation",
    "no_position": "The observation has no position or time",
    "outside_period": "Outside the forecast’s period",
    "outside_domain": "Outside the forecast’s domain",
    "land": "On or beside the model’s land",
    "too_deep": "Below the model’s deepest level there",
    "missing_forecast": "No forecast value",
    "missing_weight": "No weight",
    "not_shared": "Another model has no forecast there",
}


def write_page(folder: Path, known: Mapping[str, xr.Dataset]) -> Path:
    manifest = read_manifest(folder)
    wholes = (ShownCase(folder, entry, dict(known)) for entry in manifest.cases)
    cases = [case for whole in wholes for case in parts_of(whole)]
    scored = [case for case in cases if case.has_scores]
    contents = _contents(scored)
    plotly = _plotly_script() if scored else ""
    scripts = [_asset(name) for name in _SCRIPTS if scored]
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = templates.from_string(_asset("page.html")).render(
        manifest=manifest,
        cases=cases,
        scored=scored,
        settings={case.entry.name: case.table("scores").attrs for case in scored},
        contents=contents,
        # With no "<" in it, no name in the data can end its element.
        data=json.dumps(contents, separators=(",", ":")).replace("<", "\\u003c"),
        style=_asset("page.css"),
        scripts=scripts,
        plotly=plotly,
        allowed=" ".join(map(_permission, [plotly, *scripts])),
        counted=counted,
        listed=listed,
        most_periods=_MOST_PERIODS,
    )
    path = folder / PAGE
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", newline="")
    return path


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _plotly_script() -> str:
    """Only this is needed of plotly, and importing the package would take longer than the page."""
    path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Path(str(path)).read_text(encoding="utf-8")


def _permission(script: str) -> str:
    """The page's content security policy lets only these very scripts run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _contents(cases: Sequence[ShownCase]) -> Json:
    """All that the page's scripts get. `findings` lie along `metrics` and then along `models`."""
    leads, cards = Leads(cases), [Scorecard.of(case) for case in cases]
    candidates = [model for case in cases for model in case.candidates]
    models = list(dict.fromkeys(candidates + [m for case in cases for m in case.entry.models]))
    metrics = {
        name: labels.short_name(case.table("scores")[name])
        for case in cases
        for name in case.metrics
    }
    warnings = [cautions(cards, leads, model) for model in models]
    map_values = _MAP_VALUES // max(sum(case.has("map") for case in cases), 1)
    described = [_described(card, leads, map_values) for card in cards]
    tables = _tables(cases, leads, MOST_BYTES - len(json.dumps(described)))
    return {
        "leads": leads.all,
        "models": models,
        "metrics": list(metrics.items()),
        "findings": [
            [
                verdicts(cards, leads, metric, m) + own
                for m, own in zip(models, warnings, strict=True)
            ]
            for metric in metrics
        ],
        "cases": [case | {"tables": own} for case, own in zip(described, tables, strict=True)],
    }


def _described(card: Scorecard, leads: Leads, map_values: int) -> Json:
    case = card.case
    scores = case.table("scores")
    regions, depths = (
        labels.values_text(case.table(name)[dim]) if case.has(name) else []
        for name, dim in (("regions", REGION), ("depths", DEPTH))
    )
    has_pairs = scores["n"].sum("model").values.ravel() > 0
    return {
        "name": case.name,
        "title": case.title,
        "folder": case.entry.name,
        "observations": case.entry.observations,
        "period": f"{case.entry.start} to {case.entry.end}",
        "models": case.entry.models,
        "firstModel": case.candidates[0],
        "baseline": case.entry.baseline,
        "metrics": case.metrics,
        "twoSided": {m: labels.best_of(m) for m in case.metrics if labels.is_two_sided(m)},
        "level": case.level,
        "leads": leads.of(case),
        "firstLead": leads.of(case)[has_pairs.argmax()],
        "regions": regions,
        "depths": depths,
        "rows": card.rows,
        "scorecard": packed_table(card.as_table(leads.of(case)), leads),
        "maps": list(maps_of(case.table("map"), leads, map_values)) if case.has("map") else [],
        "written": [name for name in case.entry.tables if name not in _NEVER_SHOWN],
    }


def _tables(cases: Sequence[ShownCase], leads: Leads, room: int) -> list[dict[str, Json]]:
    """The smallest come first, so a page that is full lacks only the largest. It says which."""
    tables: list[dict[str, Json]] = [{} for _ in cases]
    files = sorted(
        (name != "scores", case.bytes_in(name), number, name)
        for number, case in enumerate(cases)
        for name in case.entry.tables
        if name not in _NEVER_SHOWN
    )
    for is_optional, size, number, name in files:
        if is_optional and size / 8 > room:  # packing seldom shrinks a file so much
            continue
        table = _prepared(name, cases[number].table(name))
        is_long = any(values.size > _LONG_TABLE for values in table.values())
        own = packed_table(table, leads, SHORT if is_long else FULL)
        own["attrs"] = {k: table.attrs[k] for k in ("analysis", "comparison") if k in table.attrs}
        if (length := len(json.dumps(own))) <= room or not is_optional:
            tables[number][name] = own
            room -= length
    return tables


def _prepared(name: str, table: xr.Dataset) -> xr.Dataset:
    """A table with the names and labels that the page gives it."""
    kind = name.partition("_")[0]
    if kind in ("daily", "monthly"):
        table = table.drop_vars(["tesd_stderr", "abs_error_std"], errors="ignore")
        return table.assign_coords(time=table["time"].assign_attrs(shown_to=kind[0].upper()))
    if kind == "comparison":  # so that every variable's bounds are named after it
        bounds = (str(n).rpartition("_") for n in table if str(n).endswith(("_lower", "_upper")))
        table = table.rename(
            {f"{metric}_{side}": f"{metric}_difference_{side}" for metric, _, side in bounds}
        )
        return table.drop_vars([n for n in table if str(n).endswith("_p_value")])
    if kind == "counts":
        worded = {n: table[n].assign_attrs(long_name=_OUTCOMES[n]) for n in _OUTCOMES if n in table}
        return table.assign(worded)
    return table
