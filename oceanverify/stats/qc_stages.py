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
from oceanverify.deferred import elementwise, settled
from oceanverify.engine.blocks import Block, all_of, blanked
from oceanverify.engine.options import QC, Options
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
    each, options = comparison.stages(), {**options, "qc": False}
    result = _by_stage(each, metrics, options)
    is_pooled = options.get("by") is None and options.get("dim") is None
    if is_pooled and all("platform" in s.coords and s.coords["platform"].ndim for s in each):
        scores = _by_stage(each, ["n", "bias", "mse"], {**options, "by": "platform"})
        changed = qc_findings.platform_changes(scores).rename(platform=qc_findings.CHANGED)
        result = result.assign(changed)
    if (changes := comparison.flag_changes(options.get("mask"))) is not None:
        result["flag_changes"] = changes
    applied = (side.rules_text for side in (comparison.early, comparison.late))
    result.attrs |= {"comparison": comparison.label, "qc": ", then ".join(dict.fromkeys(applied))}
    if not result.chunks and qc_findings.can_explain(result):
        result.attrs["findings"] = qc_findings.explain_qc(result)
    return result


def stages(realtime: xr.Dataset, delayed: xr.Dataset, qc: QC = None) -> dict[str, xr.Dataset]:
    """The pairs of each stage, with QC applied and the flags dropped."""
    each = _Comparison(realtime, delayed, qc).stages()
    return {stage: pairs.dataset for stage, pairs in zip(STAGES, each, strict=True)}


def _by_stage(each: list[Pairs], metrics: Iterable[str] | None, options: Options) -> xr.Dataset:
    return xr.concat(
        [summary(pairs, metrics, **options) for pairs in each],
        xr.Variable("stage", list(STAGES)),
        coords="minimal",
        compat="override",
        join="outer",
        fill_value={"n": 0},
    )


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
        self._unflagged = pairs.dataset.drop_vars(
            {*pairs.flags, *sample.rules}, errors="ignore"
        ).copy()
        self._unflagged.variables[pairs.observed].attrs.pop("ancillary_variables", None)

    def only(self, *conditions: xr.Variable) -> Pairs:
        """The accepted pairs that also meet some conditions. The others have no forecast."""
        name = self.pairs.forecast
        original = self._unflagged.variables[name]
        dtype = np.result_type(original.dtype, np.float32)
        forecast = elementwise(_kept, original, self.accepted, *conditions, dtype=dtype)
        forecast.attrs = original.attrs
        return replace(self.pairs, dataset=self._unflagged.assign({name: forecast}))


def _kept(values: np.ndarray, *tests: np.ndarray) -> np.ndarray:
    return blanked(values, all_of(tests), np.nan)


def _zero_where_both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(first & second, 0, np.nan)


def _in_units_of(other: Pairs, pairs: Pairs) -> Pairs:
    """In the same units, a threshold or a mean is the same at every stage."""
    own, wanted = (
        {**s.variables[s.observed].attrs, "units": s.units or ""} for s in (pairs, other)
    )
    scale, offset = conversion_between(own, wanted)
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
        self.early = _Vintage(early, rules.get("realtime", qc))
        self.late = _Vintage(late, rules.get("delayed", qc))
        self.forward, self.back = carriers(early, late)
        self.in_both = self.back(self.late.present, False)  # on the real-time observations
        # Delayed mode rewrites the raw flags too, so one such file cannot show real time.
        is_raw = early.variables[early.observed].attrs.get("data_mode") == "raw"
        is_one_file = is_raw and has_delayed_mode is not False
        self.label = "raw against adjusted" if is_one_file else "real time against delayed mode"

    def stages(self) -> list[Pairs]:
        early, late = self.early, self.late
        return [
            early.only(),
            early.only(self.in_both),
            early.only(self.back(late.accepted, False)),
            late.only(self.forward(early.accepted, False)),
            late.only(self.forward(early.present, False)),
            late.only(),
        ]

    def flag_changes(self, mask: xr.DataArray | str | None) -> xr.DataArray | None:
        """How many of the observations in both sets went from each flag to each other."""
        early, late = self.early, self.late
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
        return changes.reset_coords(drop=True).assign_attrs(
            long_name="Observations by their flag in each set"
        )
