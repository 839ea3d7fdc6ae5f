"""`oceanverify score`."""

from pathlib import Path
from typing import Annotated, Any

import typer
import xarray as xr

import oceanverify as ov
from oceanverify.cli import flags
from oceanverify.cli.inputs import Screens, open_models, ready_pairs, refuse_overwriting
from oceanverify.cli.progress import computed
from oceanverify.cli.tables import counts_in_words, print_qc_findings, print_settings, print_table
from oceanverify.report.tidy import WRITERS
from oceanverify.stats.scores import parse_metrics


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Text = str | None
Texts = list[str] | None


def score(
    forecast: Annotated[str, typer.Argument(help="A file or a quoted glob; NAME=FILES names it.")],
    observation: Annotated[
        Text, typer.Argument(help="Leave out for a file of ready pairs, such as Class 4.")
    ] = None,
    variable: Annotated[
        Text, _option("A name, or FORECAST,OBSERVATION.", "--variable", "-v")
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
    analyses = {
        "--delayed": delayed,
        "--decompose": decompose,
        "--likelihood": likelihood,
        "--interval": interval,
        "--compare": compare,
        "--counts": counts,
    }
    if len(chosen := [name for name, given in analyses.items() if given]) > 1:
        raise ValueError(f"{' and '.join(chosen)} give different tables; ask for one at a time.")
    if output is not None and output.suffix.lower() not in WRITERS:
        raise ValueError(f"--output must end in one of {', '.join(WRITERS)}, unlike {output}.")
    if compare and baseline is None:
        raise ValueError("--compare needs a --baseline.")
    metrics = flags.split(metric) or None
    parse_metrics(metrics)
    reading: dict[str, Any] = {"data_mode": data_mode, "sses_bias": sses_bias}
    if position is not None:
        reading["position"] = tuple(flags.numbers(position, "--position", "52.7,4.2", (2, 3)))
    rules, names = flags.qc_option(qc), flags.variable_option(variable)
    screened = Screens(valid and flags.numbers(valid, "--valid", "-2,40", (2,)), outliers, rules)
    if observation is None:
        if model or delayed:
            raise ValueError("--model and --delayed need the observations as a second argument.")
        sources = [ov.open_dataset(forecast, **reading)]
        vintages = [ready_pairs(sources[0], names, error)]
    else:
        if error is not None:
            raise ValueError("--error takes one file, which holds the errors.")
        models = open_models(forecast, model or [], [baseline] if baseline else [], analysis)
        sources = [ov.open_dataset(paths, **reading) for paths in (observation, delayed) if paths]
        vintages = [
            ov.pair(models, seen, variable=names, space=space, time=time) for seen in sources
        ]
        sources += list(models.values()) if isinstance(models, dict) else [models]
    if output is not None:
        refuse_overwriting(output, forecast, observation, delayed, analysis, *(model or ()))
    pairs, *later = map(screened, vintages)
    options = {
        "dim": flags.split(dim) or None,
        "weights": weights
        if weights in ("area", "volume")
        else flags.array_option(weights, *sources),
        "mask": flags.array_option(mask, *sources),
        "qc": rules,
        "by": flags.by_option(by, region),
        "transform": flags.transform_option(transform),
    }
    uncertainty = {"level": level, **({"method": "bootstrap"} if bootstrap else {}), **options}
    if delayed:
        result = ov.compare_qc(pairs, later[0], metrics, **options)
    elif decompose:
        result = pairs.verify.decompose(decompose, **options)
    elif likelihood:
        result = pairs.verify.likelihood(
            None if likelihood == "default" else flags.split([likelihood]), **options
        )
    elif interval:
        result = _each_metric(metrics, lambda name: pairs.verify.interval(name, **uncertainty))
    elif compare:
        result = _each_metric(
            metrics, lambda name: pairs.verify.compare(name, baseline=baseline, **uncertainty)
        )
    elif counts:
        result = pairs.verify.counts(**options)
    else:
        result = pairs.verify.summary(metrics, **options)
        if baseline is not None:
            result["skill"] = pairs.verify.skill(baseline, **options)
    tally = pairs.verify.counts(**{name: options[name] for name in ("weights", "mask", "qc")})
    _deliver(*computed([result, tally]), output)


def _each_metric(metrics: list[str] | None, method: Any) -> xr.Dataset:
    names = metrics or ["bias", "mae", "rmse", "tesd"]
    joined = xr.concat(
        [method(name) for name in names],
        xr.Variable("metric", names),
        combine_attrs="drop_conflicts",
    )
    return joined.transpose(..., "metric")


def _deliver(result: xr.Dataset, tally: xr.Dataset, output: Path | None) -> None:
    scores = result.drop_dims(["realtime_flag", "delayed_flag"], errors="ignore")
    if output is None:
        print_table(scores)
    else:
        WRITERS[output.suffix.lower()](result if output.suffix == ".nc" else scores, output)
        typer.echo(f"Saved {output}.")
    typer.echo()
    if "stage" in result.dims:
        print_qc_findings(result)
    else:
        typer.echo(counts_in_words(tally))
    print_settings(result)
