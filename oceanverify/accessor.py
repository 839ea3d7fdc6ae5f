"""Binds the scores to `ds.verify`, `tree.verify` and `array.verify`."""

import functools
import inspect
import sys
import textwrap
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Concatenate

import xarray as xr

from oceanverify.engine.options import QC
from oceanverify.engine.pairs import Scorable, scorable
from oceanverify.pairing import adjustments, pair, tides
from oceanverify.stats import (
    decompositions,
    likelihood,
    saved,
    screens,
    suspects,
    uncertainty,
    vectors,
)
from oceanverify.stats import summary as summaries
from oceanverify.stats.binding import Arguments, HasSource, bind, method_for
from oceanverify.stats.table import ANALYSES, METRICS, Analysis, Metric

if TYPE_CHECKING:
    from oceanverify.plot.plots import Plots, TreePlots


def _adjusting(
    function: Callable[Concatenate[xr.Dataset, Arguments], xr.Dataset],
) -> Callable[Concatenate[HasSource, Arguments], xr.Dataset]:
    """A function from pairs to pairs, which knows their variables only by the usual names."""

    @functools.wraps(function)
    def of_source(
        source: Scorable, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> xr.Dataset:
        pairs = source.as_pairs(function.__name__, sides=True)
        names = {pairs.forecast: "forecast", pairs.observation: "observation"}
        return function(pairs.dataset.rename_vars(names), *args, **kwargs)

    return bind(of_source)


@xr.register_dataset_accessor("verify")
class Verify:
    """Scores of a Dataset of pairs, or of their moments: `ds.verify.rmse(dim="time")`.

    It finds variables named `forecast` and `observation` (or `model`, `fcst`; `obs`, `observed`),
    or `error` alone. For other names call it: `ds.verify(forecast="a", observation="b")`.
    """

    def __init__(self, dataset: xr.Dataset, names: tuple[Hashable | None, ...] = ()):
        self._dataset, self._names = dataset, names
        # So that xarray's own plots show leads in days. Scripts must not load Matplotlib for it.
        if "matplotlib" in sys.modules or "ipykernel" in sys.modules:
            from oceanverify.plot.durations import register

            register()

    def __call__(
        self,
        forecast: Hashable | None = None,
        observation: Hashable | None = None,
        *,
        error: Hashable | None = None,
    ) -> "Verify":
        """The same accessor, for variables of other names."""
        scorable(self._dataset, forecast, observation, error)
        return Verify(self._dataset, (forecast, observation, error))

    def _source(self) -> Scorable:
        # xarray keeps accessors, and the Dataset may have changed since the last call.
        return scorable(self._dataset, *self._names)

    def __repr__(self) -> str:
        try:
            lines = summaries.overview(self._source())
        except ValueError as error:
            lines = {"Not ready": str(error)}
        methods = (n for n in vars(Verify) if not n.startswith("_") and n not in METRICS)
        lines |= {"Metrics": ", ".join(METRICS), "Also": ", ".join(methods)}
        return "\n".join(["<oceanverify.Verify>", *(_line(*each) for each in lines.items())])

    summary = bind(summaries.summary)
    run = bind(summaries.run)
    counts = bind(summaries.counts)
    skill = bind(summaries.skill)
    interval = bind(uncertainty.interval)
    compare = bind(uncertainty.compare)
    decompose = bind(decompositions.decompose)
    likelihood = bind(likelihood.likelihood)
    moments = bind(saved.moments)
    platform_moments = bind(suspects.platform_moments)
    vector_rmse = bind(vectors.vector_rmse_with)
    vector = bind(vectors.vector)
    suspects = bind(suspects.suspects)
    screen = bind(screens.screen)
    remove_offset = _adjusting(adjustments.remove_offset)
    remove_drift = _adjusting(adjustments.remove_drift)
    superob = _adjusting(adjustments.superob)
    detide = _adjusting(tides.detide)

    @property
    def plot(self) -> "Plots":
        """Figures: `ds.verify.plot.diagram()`, `ds.verify.plot.map("bias")` and more."""
        from oceanverify.plot.plots import Plots

        return Plots(self._source, self._dataset)

    if TYPE_CHECKING:  # the other methods are added from the tables

        def __getattr__(self, name: str) -> Callable[..., xr.DataArray]: ...


def _line(heading: str, text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=f"{heading + ':':<13}", subsequent_indent=" " * 13
    )


_ENTRIES: list[Metric | Analysis] = [*METRICS.values(), *ANALYSES.values()]
for _entry in _ENTRIES:
    if _entry.name not in vars(Verify):
        setattr(Verify, _entry.name, method_for(_entry))


@xr.register_datatree_accessor("verify")
class VerifyTree:
    """Scores of several variables at once: `ov.pair(..., variables=[...]).verify.summary()`.

    Each method of `Dataset.verify` runs on every node that has data, and gives a DataTree.
    """

    def __init__(self, tree: xr.DataTree):
        self._tree = tree

    def _nodes(self) -> dict[str, xr.Dataset]:
        nodes = {
            node.relative_to(self._tree): node.to_dataset()
            for node in self._tree.subtree
            if node.data_vars
        }
        if not nodes:
            raise ValueError("No node of this DataTree has data.")
        return nodes

    def __repr__(self) -> str:
        lines = [_line("Nodes", ", ".join(self._nodes())), _line("Methods", "those of a Dataset")]
        return "\n".join(["<oceanverify.VerifyTree>", *lines])

    @property
    def plot(self) -> "TreePlots":
        """Figures of all the variables together: `tree.verify.plot.scorecard(...)`."""
        from oceanverify.plot.plots import TreePlots

        return TreePlots(self._nodes())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., xr.DataTree]: ...


def _on_each_node(method: Callable[..., xr.Dataset | xr.DataArray]) -> Callable[..., xr.DataTree]:
    @functools.wraps(method)
    def on_tree(self: VerifyTree, /, *args: object, **kwargs: object) -> xr.DataTree:
        results = {}
        for path, dataset in self._nodes().items():
            try:
                result = method(Verify(dataset), *args, **kwargs)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error
            results[path] = result.to_dataset() if isinstance(result, xr.DataArray) else result
        return xr.DataTree.from_dict(results)

    return on_tree


for _name, _method in vars(Verify).items():
    if inspect.isfunction(_method) and not _name.startswith("_"):
        setattr(VerifyTree, _name, _on_each_node(_method))


@xr.register_dataarray_accessor("verify")
class VerifyAgainst:
    """Scores of a forecast: `forecast.verify.against(observation).rmse(dim="time")`."""

    def __init__(self, forecast: xr.DataArray):
        self._forecast = forecast

    def against(
        self,
        observation: xr.DataArray | xr.Dataset,
        *,
        variable: str | None = None,
        space: str = "linear",
        time: str | None = None,
        qc: QC = None,
    ) -> Verify:
        """Pair this forecast with observations, as `ov.pair` does, ready to be scored."""
        return Verify(
            pair(self._forecast, observation, variable=variable, space=space, time=time, qc=qc)
        )
