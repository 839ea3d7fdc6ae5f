"""`oceanverify score`."""

from pathlib import Path
from typing import Annotated, Any

import typer
import xarray as xr

import oceanverify as ov
from oceanverify.cli import flags
from oceanverify.cli.inputs import check_output, open_models, ready_errors, ready_pairs
from oceanverify.cli.progress import computed
from oceanverify.cli.questions import Question, tally_of
from oceanverify.cli.tables import print_footer, print_table
from oceanverify.report.tidy import WRITERS


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


Text = str | None
Texts = list[str] | None


def score(
    forecast: Annotated[str, typer.Argument(help="A file or a quoted glob; NAME=FILES names it.")],
    observation: Annotated[
        Text, typer.Argument(help="Leave out for a file of ready pairs, such as Class 4.")
    ] = None,
    more: Annotated[Texts, typer.Argument(hidden=True, metavar="")] = None,
    variable: Annotated[
        Texts, _option("A name, or FORECAST,OBSERVATION.", "--variable", "-v")
    ] = None,
    metric: Annotated[
        Texts, _option("Such as rmse,mad or tesd:debias.", "--metric", "--metrics", "-m")
    ] = None,
    dim: Annotated[Texts, _option("The dimensions to reduce; by default all.")] = None,
    weights: Annotated[Text, _option("area, volume, a variable, or FILE:VARIABLE.")] = None,
    mask: Annotated[Text, _option("A variable or FILE:VARIABLE; add =1 to keep one value.")] = None,
    qc: Annotated[
        Texts, _option("Values (4,5), a scheme, none, NAME=4,5 or NAME=reject:land,ice.")
    ] = None,
    by: Annotated[Texts, _option("Groups: time.month, platform or depth=0,100,500.")] = None,
    region: Annotated[Texts, _option("A box to group by: NAME=west,east,south,north.")] = None,
    transform: Annotated[Text, _option("log, boxcox, a Box-Cox power, or circular.")] = None,
    space: Annotated[str, _option("linear (the default), nearest or mean.")] = "linear",
    time: Annotated[Text, _option("linear, nearest, day or month.")] = None,
    data_mode: Annotated[str, _option("For Argo: best (the default), raw or delayed.")] = "best",
    position: Annotated[
        Text, _option("A station's LATITUDE,LONGITUDE, and perhaps ,DEPTH.")
    ] = None,
    sses_bias: Annotated[bool, _option("Subtract GHRSST's bias estimate.", "--sses-bias")] = False,
    error: Annotated[Text, _option("A variable that holds the errors themselves.")] = None,
    valid: Annotated[Text, _option("Reject observations outside LOW,HIGH.")] = None,
    outliers: Annotated[float | None, _option("Reject errors beyond this many MADs.")] = None,
    model: Annotated[Texts, _option("A further forecast: NAME=FILES.")] = None,
    baseline: Annotated[
        Text, _option("Add skill against a model, persistence or climatology.")
    ] = None,
    analysis: Annotated[Text, _option("The series that those two baselines are made from.")] = None,
    delayed: Annotated[
        Text, _option("Delayed-mode files, to compare with OBSERVATION's QC.")
    ] = None,
    decompose: Annotated[Text, _option("Give a decomposition, such as bias_variance.")] = None,
    likelihood: Annotated[
        Text, _option("Weigh error families: default, or such as normal,laplace.")
    ] = None,
    priors: Annotated[Text, _option("Prior weights of the families: normal=2,laplace=1.")] = None,
    effective_n: Annotated[
        Text, _option("Independent pairs, for --likelihood; or estimate.")
    ] = None,
    quantiles: Annotated[
        int | None, _option("Classes of observation, for --decompose groups.")
    ] = None,
    debias: Annotated[
        bool, _option("Remove the bias from mae, tesd and fits.", "--debias")
    ] = False,
    vector: Annotated[Text, _option("The second component, for the vector RMSE.")] = None,
    along: Annotated[str, _option("The axis on which errors persist; time by default.")] = "time",
    interval: Annotated[bool, _option("Give each metric with its interval.", "--interval")] = False,
    compare: Annotated[bool, _option("Test each model against --baseline.", "--compare")] = False,
    level: Annotated[float, _option("The level of intervals; 0.95 by default.")] = 0.95,
    bootstrap: Annotated[
        bool, _option("Make intervals by block bootstrap.", "--bootstrap")
    ] = False,
    counts: Annotated[
        bool, _option("Give the counts of pairs used and left out.", "--counts")
    ] = False,
    output: Annotated[Path | None, _option("Save as .nc, .csv or .json.", "--output", "-o")] = None,
) -> None:
    """Score a forecast against observations."""
    if more:
        raise ValueError(f"Got {len(more) + 2} paths. Put each glob in quotes: 'model/*.nc'.")
    if output is not None:
        arrays = [text.rpartition(":")[0] for text in (weights, mask) if text]
        check_output(output, forecast, observation, delayed, analysis, *(model or ()), *arrays)
    question = Question(
        metrics=flags.split(metric) or None,
        debias=debias,
        baseline=baseline,
        decompose=decompose,
        quantiles=quantiles,
        families=likelihood,
        priors=priors,
        effective_n=effective_n,
        interval=interval,
        compare=compare,
        counts=counts,
        qc_stages=delayed is not None,
        vector=vector is not None,
        along=along,
        level=level,
        bootstrap=bootstrap,
    )
    reading: dict[str, Any] = {"data_mode": data_mode, "sses_bias": sses_bias}
    if position is not None:
        reading["position"] = tuple(flags.numbers(position, "--position", "52.7,4.2", (2, 3)))
    rules, names = flags.qc_option(qc), [flags.variable_option(variable)]
    names += [flags.variable_option([vector])] if vector else []
    if observation is None:
        if model or delayed:
            raise ValueError("--model and --delayed need the observations as a second argument.")
        if error and variable:
            raise ValueError("--error names the variable to score, so leave --variable out.")
        sources = [ov.open_dataset(forecast, **reading)]
        if error:
            sets = [ready_errors(sources[0], name) for name in (error, vector) if name]
        else:
            sets = [ready_pairs(sources[0], name) for name in names]
    else:
        if error is not None:
            raise ValueError("--error takes one file, which holds the errors.")
        models = open_models(forecast, model or [], baseline, analysis)
        sources = [ov.open_dataset(observation, **reading)]
        if delayed:
            sources.append(
                ov.open_dataset(delayed, position=reading.get("position"), sses_bias=sses_bias)
            )
        sets = [
            ov.pair(models, seen, variable=name, space=space, time=time, qc=rules)
            for seen in sources
            for name in names
        ]
        sources += list(models.values()) if isinstance(models, dict) else [models]
    if valid is not None or outliers is not None:
        limits = valid and flags.numbers(valid, "--valid", "-2,40", (2,))
        sets = [pairs.verify.screen(limits, outliers, qc=rules) for pairs in sets]
        rules = None if rules is False else rules
    sample: dict[str, Any] = {
        "weights": weights
        if weights in ("area", "volume")
        else flags.array_option(weights, *sources),
        "mask": flags.array_option(mask, *sources),
        "qc": rules,
    }
    groups = flags.by_option(by, region, sets[0], sources)
    options = {**sample, "dim": flags.split(dim) or None, "by": groups}
    result = question.answer(sets, **options, transform=flags.transform_option(transform))
    result, tally = computed([result, tally_of(sets[0], by=groups, **sample)])
    if output is None:
        print_table(_scores_of(result).drop_vars("advice", errors="ignore"))
    else:
        suffix = output.suffix.lower()
        WRITERS[suffix](result if suffix == ".nc" else _scores_of(result), output)
        typer.echo(f"Saved {output}.")
    typer.echo()
    print_footer(result, tally)


def _scores_of(result: xr.Dataset) -> xr.Dataset:
    return result.drop_dims(["realtime_flag", "delayed_flag"], errors="ignore")
