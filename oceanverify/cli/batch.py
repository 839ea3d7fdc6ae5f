"""`oceanverify check`, `run`, `report` and `demo`."""

import itertools
import sys
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import click
import xarray as xr

from oceanverify.cli.printing import (
    counts_in_words,
    print_qc_findings,
    print_table,
    say,
    settings_in_words,
    showing_progress,
)
from oceanverify.stats.table import label_of

if TYPE_CHECKING:
    from oceanverify.batch.running import Checked
    from oceanverify.report.manifest import Entry, Note

_MOST_LISTED = 20
_MARKER = ".oceanverify-demo"  # in a folder whose files the demo may replace
_ONLY_IN_FILES = ("error_std", "abs_error_std", "tesd_stderr")  # to keep a row within a line


@click.command()
@click.argument("config", type=Path)
def check(config: Path) -> None:
    """Open a config's inputs, and show the plan, the flags and what is missing."""
    from oceanverify.batch import running
    from oceanverify.batch.config import load_config

    settings = load_config(config)
    with showing_progress() as progress:
        cases = running.check(settings, progress)
    for case in cases:
        _print_plan(case)
    execution = settings.execution
    size = f", {execution.usable_cores()} cores, {execution.usable_memory() / 1e9:.1f} GB"
    say(f"Execution: {execution.kind}{size * execution.is_local}")
    say(f"Results: {settings.results}")
    if not all(case.would_be_complete for case in cases):
        say("A run would be incomplete.", err=True)
        sys.exit(1)


@click.command()
@click.argument("config", type=Path)
@click.option(
    "--shard",
    metavar="I/N",
    help="Compute only this share of the periods. The last to finish writes the results.",
)
@click.option("--report/--no-report", default=True, help="Write report.html as well.")
def run(config: Path, shard: str | None, report: bool) -> None:
    """Verify all that a config describes. A rerun computes only what is new or changed."""
    from oceanverify.batch import running
    from oceanverify.batch.config import load_config

    settings = load_config(config)
    share = None if shard is None else running.Shard.parse(shard)
    with showing_progress() as progress:
        outcome = running.run(settings, share, report=report, progress=progress)
    for case in outcome.manifest.cases if outcome.manifest else []:
        if case.tables:
            _print_case(case, outcome.tables[case.name])
    say(f"Periods: {outcome.computed:,} computed, {outcome.kept:,} already stored.")
    if outcome.manifest:
        say(f"Results: {settings.results}")
    else:
        say(f"No results yet: {outcome.pending:,} periods are left to other shards or a rerun.")
    if outcome.report:
        say(f"Report: {outcome.report}")
    if any(outcome.failed.values()):
        say("The results are INCOMPLETE. Mend these, and run again:", err=True)
        for name, failures in outcome.failed.items():
            _list(name, failures, err=True)
    if any(outcome.failed.values()) or (outcome.pending and share is None):
        sys.exit(1)


@click.command()
@click.argument("results", type=Path)
def report(results: Path) -> None:
    """Write one self-contained HTML page from RESULTS, the output folder of `oceanverify run`."""
    from oceanverify.report import write_report

    click.echo(write_report(results))


@click.command()
@click.argument("folder", type=Path, default="oceanverify-demo")
@click.pass_context
def demo(context: click.Context, folder: Path) -> None:
    """Write a small synthetic ocean, verify its forecasts, and make a report.

    The data and the results are left in FOLDER, by default oceanverify-demo.
    """
    from oceanverify.demo import FILES, write_ocean

    config = folder / "config.yaml"
    taken = [name for name in (*FILES, config.name, "results") if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise ValueError(f"The demo would replace {folder / taken[0]}; give it another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    click.echo(f"Writing synthetic forecasts and observations to {folder}\n")
    write_ocean(folder)
    if not config.exists():  # it invites editing
        config.write_bytes(resources.files("oceanverify.demo").joinpath(config.name).read_bytes())
    context.invoke(run, config=config)


def _list(heading: str, periods: list["Note"], err: bool = False) -> None:
    """Neighbouring periods with one message share a line."""
    groups = [list(group) for _, group in itertools.groupby(periods, lambda each: each.message)]
    for group in groups[:_MOST_LISTED]:
        first, last = group[0].period, group[-1].period
        when = first if first == last else f"{len(group)} periods, {first} to {last}"
        say(f"  {', '.join(filter(None, (heading, when)))}: {group[0].message}", err)
    if rest := sum(map(len, groups[_MOST_LISTED:])):
        say(f"  ... and {rest:,} more periods.", err)


def _print_plan(case: "Checked") -> None:
    plan, standing, outline = case.plan, case.standing, case.outline
    say(f"Case {plan.name}: {' to '.join(plan.days)}")
    files = ", ".join(f"{len(own):,} of {role}" for role, own in plan.files().items())
    say(
        f"  Periods: {len(plan.periods):,}: {len(standing.wanted):,} to compute,"
        f" {len(standing.stored):,} stored, {sum(bool(each.period) for each in standing.failed):,}"
        f" with missing data, {len(standing.empty):,} empty"
    )
    if setting := plan.recipe.whole_record:
        say(f"  It is one period, since {setting} needs all the pairs at once.")
    say(f"  Files: {files}")
    if outline:
        overall = outline["overall"]
        say(f"  Models: {', '.join(overall['model'].values)}")
        if "lead" in overall.dims:
            say(f"  Leads: {', '.join(map(label_of, overall['lead'].values))}")
        for line in settings_in_words(overall.attrs):
            say(f"  {line}")
        if "map" in outline:
            say(f"  Map: {outline['map'].nbytes / 1e6:,.1f} MB stored for each period")
    else:
        say(f"  Pairs: {case.obstacle}")
    _list("Missing", standing.failed)
    _list("Empty", standing.empty)
    _list("Outdated", list(standing.outdated.values()))
    click.echo()


def _print_case(case: "Entry", tables: dict[str, xr.Dataset]) -> None:
    units = f" ({case.units})" if case.units else ""
    title = f"{case.title}{units}, {case.start} to {case.end}"
    scores = tables["scores"]
    bounds = [name for name, score in scores.data_vars.items() if "level" in score.attrs]
    print_table(scores.drop_vars([*bounds, *_ONLY_IN_FILES], errors="ignore"), title)
    say(counts_in_words(tables["counts"].isel(model=0)))
    if case.empty:
        say(f"{len(case.empty):,} of {case.periods:,} periods had nothing to pair.")
    _list("Outdated", case.outdated)
    if "stages" in tables:
        print_qc_findings(tables["stages"].isel(model=[0], lead=[0], missing_dims="ignore"))
    click.echo()
