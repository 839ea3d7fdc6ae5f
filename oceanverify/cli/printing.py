"""Results and progress, as text for a terminal or a log."""

import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click
import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.report.tidy import as_table
from oceanverify.stats.qc_findings import can_explain, explain_qc
from oceanverify.stats.table import label_of

Show = Callable[[str, int, int], None]  # told what is being done, how much is done, and of how much
_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_BARS = 0.1
_MOST_ROWS = 60


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value:.5g}"
    if isinstance(value, pd.Timestamp):
        return label_of(value.to_datetime64())
    # A label from a file must not be able to steer the terminal.
    return "".join(letter if letter.isprintable() else " " for letter in str(value))


def say(text: str, err: bool = False) -> None:
    click.echo(_as_text(text), err=err)


def print_table(result: xr.Dataset, title: str = "") -> None:
    """A row for each cell. No number is cut short to fit the window."""
    table = as_table(result)
    table = table.drop(columns=[n for n in table if n in result.coords and _is_edge(result[n])])
    _print_frame(table, title)


def _is_edge(coordinate: xr.DataArray) -> bool:
    """Whether it bounds the steps of an axis, which a table need not show. Bins' edges do show."""
    return not coordinate.attrs.get("bounds_of", "_bins").endswith("_bins")


def _column_texts(column: pd.Series) -> list[str]:
    """Numbers share their decimals, enough for five figures of the largest."""
    largest = column[np.isfinite(column)].abs().max() if column.dtype.kind == "f" else np.nan
    if not 1e-5 < largest < 1e12:
        return [_as_text(value) for value in column.astype(object)]
    decimals = 0 if (column.dropna() % 1 == 0).all() else max(4 - int(np.log10(largest) // 1), 0)
    return [f"{value:.{decimals}f}" if np.isfinite(value) else _as_text(value) for value in column]


def _print_frame(table: pd.DataFrame, title: str) -> None:
    for end in [name for name in table if name.endswith("_bins_end")]:
        start = end.removesuffix("end") + "start"
        ranges = zip(table[start].astype(object), table.pop(end).astype(object), strict=True)
        table[start] = [f"{_as_text(low)} to {_as_text(high)}" for low, high in ranges]
        table = table.rename(columns={start: end.removesuffix("_bins_end")})
    lines = [""] * (min(len(table), _MOST_ROWS) + 1)
    for name, column in table.head(_MOST_ROWS).items():
        texts = [_as_text(name), *_column_texts(column)]
        pad = str.rjust if column.dtype.kind in "fiu" else str.ljust
        width = max(map(len, texts))
        lines = [f"{line}{pad(text, width)}  " for line, text in zip(lines, texts, strict=True)]
    if title:
        click.secho(_as_text(title), bold=True)
    click.echo("\n".join(line.rstrip() for line in lines))
    if len(table) > _MOST_ROWS:
        click.echo(f"... and {len(table) - _MOST_ROWS:,} more rows; --output saves them all.")


def counts_in_words(counts: xr.Dataset) -> str:
    """How many pairs were used, and why the others were not."""
    other = "the other component" if "component" in counts.dims else "another model"
    counts = counts.isel(component=0, missing_dims="ignore")  # a vector's two share their pairs
    totals = {str(name): int(count.sum()) for name, count in counts.data_vars.items()}
    total, used = totals.pop("total"), totals.pop("used")
    wording = {"rejected": "rejected by QC", "not_shared": f"missing in {other}", "land": "on land"}
    reasons = [f"{n:,} {wording.get(key, key.replace('_', ' '))}" for key, n in totals.items() if n]
    left_out = f" Left out: {', '.join(reasons)}." if reasons else ""
    if not used:
        return f"Nothing was scored: none of the {total:,} pairs could be used.{left_out}"
    over = " and ".join(f"{n} {dim}s" for dim, n in counts.sizes.items() if n > 1)
    return f"Used {used:,} of {total:,} pairs{over and f', over {over}'}.{left_out}"


def print_footer(results: Sequence[xr.Dataset], counts: xr.Dataset | None) -> None:
    """Findings, counts, units, and whatever was applied or converted on the way."""
    for result in results:
        if "stage" in result.dims:
            print_qc_findings(result)
        elif "advice" in result and result["advice"].size == 1:
            click.echo(result["advice"].item())
        elif "metric" in result.dims and result["lower"].isnull().any():
            click.echo("Bounds need pairs on at least 10 steps; for point data a step is a day.")
    if counts is not None:
        click.echo(counts_in_words(counts))
    for line in settings_in_words({**results[0].attrs, **_units_of(results)}):
        say(line)


def _units_of(results: Sequence[xr.Dataset]) -> dict[Hashable, str]:
    """The units that the scores share or, if those differ, the scores that have each."""
    names: dict[str, list[str]] = {}
    for name, score in (item for result in results for item in result.data_vars.items()):
        if (units := score.attrs.get("units", "1")) not in ("1", "%"):
            names.setdefault(units, []).append(str(name))
    texts = [f"{u} for {', '.join(own)}" if len(names) > 1 else u for u, own in names.items()]
    return {"units": "; ".join(texts)} if texts else {}


def settings_in_words(attrs: Mapping[Hashable, object]) -> Iterator[str]:
    """A line for each setting that applied, and always one for QC."""
    for name in ("Units", "QC", "Weights", "Mask", "Transform", "Members", "Pairing"):
        if (value := attrs.get(name.lower(), "none")) != "none" or name == "QC":
            yield f"{name}: {value}"


def print_qc_findings(result: xr.Dataset) -> None:
    if "flag_changes" in result and result["flag_changes"].ndim == 2:
        changes = result["flag_changes"].to_series()
        _print_frame(changes[changes > 0].rename("observations").reset_index(), "Flag changes")
        click.echo()
    if can_explain(result):
        click.echo(explain_qc(result))


@contextmanager
def showing_progress() -> Iterator[Show]:
    """A bar on a terminal, and plain lines in a log."""
    if not sys.stderr.isatty():
        yield _at_most_every(_SECONDS_BETWEEN_LINES, _print_line)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # With no thread of its own to refresh it, so that a batch run can still fork its workers.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)

        def draw(what: str, done: int, total: int) -> None:
            bar.update(task, description=escape(what), completed=done, total=total, refresh=True)

        yield _at_most_every(_SECONDS_BETWEEN_BARS, draw)


def _print_line(what: str, done: int, total: int) -> None:
    say(f"{what}: {done:,} of {total:,}", err=True)


def _at_most_every(seconds: float, show: Show) -> Show:
    last = time.monotonic()

    def show_if_due(what: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > seconds:
            show(what, done, total)
            last = time.monotonic()

    return show_if_due
