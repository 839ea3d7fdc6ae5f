"""From real-time to delayed-mode QC, one change at a time."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr
from xarray.groupers import UniqueGrouper

from oceanverify.cf.units import conversion_between, convert, is_present, units_of
from oceanverify.chunks import each_chunk
from oceanverify.deferred import elementwise, settled, stack
from oceanverify.engine.blocks import Block, only_where
from oceanverify.engine.options import QC, Options, reduced_dims
from oceanverify.engine.pairs import Pairs
from oceanverify.engine.passes import per_pair
from oceanverify.engine.resolving import resolved
from oceanverify.qc import Rule
from oceanverify.qc.schemes import flag_role, listed
from oceanverify.stats import qc_findings
from oceanverify.stats.qc_findings import STAGES
from oceanverify.stats.qc_matching import carriers
from oceanverify.stats.summary import summary


def compare_qc(
    realtime: xr.Dataset,
    delayed: xr.Dataset,
    metrics: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Scores at each stage between real-time and delayed-mode QC.

    The stages are: `realtime`, all accepted in real time; `shared`, of those the ones in the
    delayed set; `kept`, the ones that it accepts too; `adjusted`, the same with their delayed
    values; `restored`, plus those rejected at first and accepted later; `delayed`, all it accepts.

    Parameters
    ----------
    realtime, delayed : Dataset
        The same forecast, paired with each vintage of the observations. An Argo level is known by
        platform, cycle, direction and raw pressure; anything else by its coordinates.
    metrics : list of str, optional
        As for `summary`.
    **options
        `dim`, `by`, `weights`, `mask` and `qc`, as for any statistic. For a rule of its own for
        each set: `qc={"realtime": ..., "delayed": ...}`.

    Returns
    -------
    Dataset
        The summary along `stage`, and `flag_changes`. Without `by` and `dim`, also each platform's
        `adjustment`, `rejected_share` and `error_removed`. `ov.explain_qc` puts it into words.
    """
    if options.get("transform") == "boxcox":
        raise ValueError("Stages under separately fitted transforms cannot be compared; give λ.")
    comparison = _Comparison(realtime, delayed, options.pop("qc", None))
    metrics = metrics if metrics is None or isinstance(metrics, str) else list(metrics)
    sides = [side.with_forecast(stack(own, "stage")) for side, own in comparison.stages.items()]
    options["qc"] = False
    result = _by_stage(sides, metrics, options)
    is_pooled = options.get("by") is None and options.get("dim") is None
    if is_pooled and all("platform" in s.coords and s.coords["platform"].ndim for s in sides):
        scores = _by_stage(sides, ["n", "bias", "mse"], {**options, "by": "platform"})
        changed = qc_findings.platform_changes(scores).rename(platform=qc_findings.CHANGED)
        result = result.assign(changed)
    if (changes := comparison.flag_changes(options.get("mask"))) is not None:
        result["flag_changes"] = changes
    applied = (side.rules_text for side in comparison.stages)
    result.attrs |= {"comparison": comparison.label, "qc": ", then ".join(dict.fromkeys(applied))}
    if not result.chunks and qc_findings.can_explain(result):
        result.attrs["findings"] = qc_findings.explain_qc(result)
    return result


def stages(realtime: xr.Dataset, delayed: xr.Dataset, qc: QC = None) -> dict[str, xr.Dataset]:
    """The pairs of each stage, with QC applied and the flags dropped."""
    sides = _Comparison(realtime, delayed, qc).stages.items()
    each = (side.with_forecast(forecast).dataset for side, own in sides for forecast in own)
    return dict(zip(STAGES, each, strict=True))


def _by_stage(sides: list[Pairs], metrics: Iterable[str] | None, options: Options) -> xr.Dataset:
    """One pass over each set scores its three stages."""
    scores = []
    for pairs in sides:
        reduced = reduced_dims(pairs, options.get("dim")) - {"stage"}
        own: Options = {**options, "dim": list(reduced)}
        scores.append(summary(pairs, metrics, **own))
    joined = xr.concat(
        scores, "stage", "all", "minimal", "override", join="outer", fill_value={"n": 0}
    )
    return joined.assign_coords(stage=list(STAGES)).transpose("stage", ...)


class _Vintage:
    """One set of pairs: which observations are `present` in it, and which it has `accepted`."""

    def __init__(self, pairs: Pairs, qc: QC):
        sample = resolved(pairs, {"qc": qc})
        self.pairs, self.rules_text = pairs, sample.record["qc"]
        self.accepted = settled(per_pair(sample, Block.usable, bool))
        self.present = settled(elementwise(is_present, pairs.variables[pairs.observed], dtype=bool))
        self.flag: xr.Variable | None = None  # the first that is about the values themselves
        for name, rule in reversed(list(sample.rules.items())):
            flag = pairs.variables[name]
            if flag_role(name, flag.attrs) == "value" and "flag_name" not in flag.attrs:
                self.flag = flag
            if rule.erased:  # blanked by QC is rejected, not withdrawn
                erased = elementwise(Rule(rule.erased).passes, flag, dtype=bool)
                self.present = elementwise(np.logical_or, self.present, erased, dtype=bool)
        flags = {*pairs.flags, *sample.rules}
        self._unflagged = pairs.dataset.drop_vars(flags, errors="ignore").copy()
        self._unflagged.variables[pairs.observed].attrs.pop("ancillary_variables", None)

    def only(self, *conditions: xr.Variable) -> xr.Variable:
        """The forecast of the accepted pairs that also meet some conditions; NaN elsewhere."""
        forecast = self.pairs.variables[self.pairs.forecast]
        dtype = np.result_type(forecast.dtype, np.float32)
        return elementwise(only_where, forecast, self.accepted, *conditions, dtype=dtype)

    def with_forecast(self, forecast: xr.Variable) -> Pairs:
        """The pairs without their flags, and with a forecast from `only`."""
        forecast.attrs = self._unflagged.variables[self.pairs.forecast].attrs
        return replace(self.pairs, dataset=self._unflagged.assign({self.pairs.forecast: forecast}))


def _zero_where_both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(first & second, 0, np.nan)


def _in_units_of(other: Pairs, pairs: Pairs) -> Pairs:
    """In the same units, a threshold or a mean is the same at every stage."""
    attrs = ({**s.variables[s.observed].attrs, "units": s.units or ""} for s in (pairs, other))
    scale, offset = conversion_between(*attrs)
    if (scale, offset) == (1, 0):
        return pairs
    to_other = partial(convert, scale=scale, offset=0 if pairs.observation is None else offset)
    dataset = pairs.dataset.copy()
    for name in {pairs.forecast, pairs.observed}:
        values = pairs.variables[name]
        if name == pairs.observed or not units_of(values.attrs):  # else it is converted when scored
            dataset[name] = elementwise(to_other, values, dtype=float)
            dataset[name].attrs = {**values.attrs, "units": other.units}
    return replace(pairs, dataset=dataset)


def _has_delayed_mode(pairs: Pairs) -> bool | None:
    """None if the pairs do not say."""
    modes = pairs.coords.get("data_mode")
    if modes is None:
        return None
    chunks = each_chunk(modes.data) if modes.chunks else [modes.values]
    return any((chunk.astype(str) == "D").any() for chunk in chunks)


class _Comparison:
    def __init__(self, realtime: xr.Dataset, delayed: xr.Dataset, qc: QC):
        early, late = Pairs.find(realtime), Pairs.find(delayed)
        for dim in ("model", "lead", "variable"):
            ours, theirs = (np.ravel(side.coords.get(dim, [])) for side in (early, late))
            if not np.array_equal(ours, theirs):
                raise ValueError(
                    f"The two sets differ in {dim}: {ours} and {theirs}. Pair both alike."
                )
        has_delayed_mode = _has_delayed_mode(early)
        if has_delayed_mode and _has_delayed_mode(late) is False:
            raise ValueError(
                "Only the first set has delayed-mode data. Give the real-time set first."
            )
        late = _in_units_of(early, late)
        rules = qc if isinstance(qc, dict) and set(qc) == {"realtime", "delayed"} else {}
        first = _Vintage(early, rules.get("realtime", qc))
        second = _Vintage(late, rules.get("delayed", qc))
        forward, self.back = carriers(early, late)
        self.in_both = self.back(second.present, False)  # on the real-time observations
        kept = self.back(second.accepted, False)
        was_accepted, was_present = (forward(v, False) for v in (first.accepted, first.present))
        self.stages = {  # each set's three forecasts, in the order of `STAGES`
            first: [first.only(), first.only(self.in_both), first.only(kept)],
            second: [second.only(was_accepted), second.only(was_present), second.only()],
        }
        # Delayed mode rewrites the raw flags too, so one such file cannot show real time.
        is_raw = early.variables[early.observed].attrs.get("data_mode") == "raw"
        is_one_file = is_raw and has_delayed_mode is not False
        self.label = "raw against adjusted" if is_one_file else "real time against delayed mode"

    def flag_changes(self, mask: xr.DataArray | str | None) -> xr.DataArray | None:
        """How many of the observations in both sets went from each flag to each other."""
        early, late = self.stages
        if early.flag is None or late.flag is None:
            return None
        counted = elementwise(_zero_where_both, early.present, self.in_both, dtype=np.float32)
        flags = {
            "realtime_flag": early.flag.to_base_variable(),
            "delayed_flag": self.back(late.flag, None),
        }
        listing = {
            name: None
            if flag.chunks is None
            else UniqueGrouper(labels=listed(source.attrs.get("flag_values", range(10))))
            for (name, flag), source in zip(flags.items(), (early.flag, late.flag), strict=True)
        }
        table = early.pairs.dataset.coords.to_dataset().assign({"error": counted, **flags})
        if isinstance(mask, str):
            mask = early.pairs.dataset[mask]
        changes = summary(Pairs(table, "error", None), ["n"], by=listing, qc=False, mask=mask)["n"]
        changes.attrs["long_name"] = "Observations by their flag in each set"
        return changes.reset_coords(drop=True)
