"""`oceanverify score` and `oceanverify describe`."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import click
from pydantic import ValidationError

from oceanverify.chunks.running import compute_together
from oceanverify.cli import flags
from oceanverify.cli.printing import print_footer, print_table, say, showing_progress
from oceanverify.description import describe as described
from oceanverify.report.tidy import WRITERS
from oceanverify.spelling import spelled_as
from oceanverify.verification import Observations, Verification, scoring
from oceanverify.verification.reading import as_yaml, mistakes_in

# The flags that choose what is printed, and the table that each asks for.
_TABLES: dict[str, scoring.Table] = {
    "delayed": "scores",
    "decompose": "decomposition",
    "likelihood": "scores",
    "interval": "intervals",
    "compare": "comparison",
    "counts": "counts",
    "drift": "scores",
}
_OF_PAIRS = list(flags.SECTIONS)[1:]  # all but the inputs
_OF_PARTICLES = ("drift", "qc", "exclude", "set")
_FOR_READING = ("declare", "storage_option", "data_mode", "position", "sses_bias")


class _InSections(click.Command):
    """A command whose help lists its many flags under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {option.name: option.get_help_record(ctx) for option in self.get_params(ctx)}
        sections = {t: [rows.pop(flag.name) for flag in own] for t, own in flags.SECTIONS.items()}
        for title, own_rows in (sections | {"The output": list(rows.values())}).items():
            with formatter.section(title):
                formatter.write_dl(list(filter(None, own_rows)))


@click.command(cls=_InSections, params=[flag.option() for flag in flags.FLAGS])
@click.argument("forecast")
@click.argument("observation", required=False)
@click.argument("more", nargs=-1, metavar="")
@click.option("--output", "-o", type=Path, help="Save as .nc, .csv or .json.")
@click.option("--print-config", is_flag=True, help="Print the same job as a config, and stop.")
def score(
    forecast: str,
    observation: str | None,
    more: tuple[str, ...],
    output: Path | None,
    print_config: bool,
    **given: str | bool | tuple[str, ...] | None,
) -> None:
    """Score a forecast against observations.

    Each is a file, a quoted glob or a URL, and NAME=FILES names the forecast. For a file of ready
    pairs, such as Class 4, leave OBSERVATION out.
    """
    if more:
        raise ValueError(f"Got {len(more) + 2} paths. Put each glob in quotes: 'model/*.nc'.")
    table = _table(given)
    settings = flags.settings_of(forecast, observation, given)
    verification = flags.verification_of(settings)
    if print_config:
        click.echo(as_yaml(settings), nl=False)
        return
    if output is not None:
        _check_output(output, verification)
    with spelled_as("flags"):
        answers = _computed(scoring.score(verification, flags.CASE, table))
    if output is not None:
        _save(answers, output)
    for number, (variable, answer) in enumerate(answers.items()):
        if number:
            click.echo()
        if len(answers) > 1:
            say(f"Variable: {variable}")
        for name, result in answer.tables.items() if output is None else ():
            shown = scoring.only_stages(result).drop_vars("advice", errors="ignore")
            print_table(shown, name if len(answer.tables) > 1 else "")
            click.echo()
        print_footer(list(answer.tables.values()), answer.counts)


def _table(given: flags.Given) -> scoring.Table:
    chosen = [name for name in _TABLES if given[name]]
    if len(chosen) > 1:
        listed = " and ".join(f"--{name}" for name in chosen)
        raise ValueError(f"{listed} give different tables; ask for one at a time.")
    if given["debias"] and (given["decompose"] or given["vector"]):
        raise ValueError("--debias goes with scores or --likelihood.")
    of_pairs = [f for title in _OF_PAIRS for f in flags.SECTIONS[title] if given[f.name]]
    if given["drift"] and (unused := [f.flag for f in of_pairs if f.name not in _OF_PARTICLES]):
        raise ValueError(f"{unused[0]} is for pairs, and --drift scores particles. Leave it out.")
    return _TABLES[chosen[0]] if chosen else "scores"


def _computed(answers: Mapping[str, scoring.Answer]) -> dict[str, scoring.Answer]:
    """All in one read of the data."""
    lazy = [each for a in answers.values() for each in (*a.tables.values(), a.counts)]
    with showing_progress() as show:
        present = [each for each in lazy if each is not None]
        done = iter(compute_together(present, partial(show, "Scoring, tasks")))
    return {
        variable: scoring.Answer(
            {name: next(done) for name in answer.tables},
            None if answer.counts is None else next(done),
        )
        for variable, answer in answers.items()
    }


def _check_output(output: Path, verification: Verification) -> None:
    if output.suffix.lower() not in WRITERS:
        raise ValueError(f"--output must end in one of {', '.join(WRITERS)}, unlike {output}.")
    recipe = verification.recipe(flags.CASE)
    case = recipe.case
    names = [*["scores"] * (len(case.requests) > len(case.analyses)), *case.analyses]
    if len(names) > 1:
        raise ValueError(f"--output saves one table, but these are {' and '.join(names)}.")
    if output.exists():
        inputs = [*verification.models.values(), *verification.observations.values()]
        paths = [path for own in inputs for path in own.paths(recipe.folder)]
        paths += [path for path, _ in recipe.fixed_files()]
        if any(os.path.exists(path) and output.samefile(path) for path in paths):
            raise ValueError(f"--output {output} is one of the inputs; choose another name.")


def _save(answers: Mapping[str, scoring.Answer], output: Path) -> None:
    tables = {variable: next(iter(answer.tables.values())) for variable, answer in answers.items()}
    result = next(iter(tables.values()))
    if len(tables) > 1:
        measured = (n for n, v in result.data_vars.items() if v.attrs.get("units", "1") != "1")
        result = scoring.joined(tables, "variable", next(map(str, measured), None))
    suffix = output.suffix.lower()
    WRITERS[suffix](result if suffix == ".nc" else scoring.only_stages(result), output)
    click.echo(f"Saved {output}.\n")


@click.command(params=[flag.option() for flag in flags.FLAGS if flag.name in _FOR_READING])
@click.argument("files", nargs=-1, required=True)
def describe(files: tuple[str, ...], **given: str | bool | tuple[str, ...] | None) -> None:
    """Show how each variable of some files will be read, and why.

    The files are opened together, as one input.
    """
    inputs = [flags.input_of(text, given) for text in files]
    settings = {key: value for own in inputs for key, value in own.items()}
    settings |= {key: given[key] for key in _FOR_READING[2:] if given[key]}
    settings["files"] = [own["files"] for own in inputs]
    flags.add_declarations({flags.OBSERVATIONS: settings}, given)
    try:
        source = Observations.model_validate(settings)
    except ValidationError as error:
        raise ValueError(next(mistakes_in(error))[1]) from None
    with spelled_as("flags"):
        text = str(described(source.open_all(Path.cwd())))
    for line in text.splitlines():
        say(line)
