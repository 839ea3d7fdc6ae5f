"""Binds the statistics to `ds.verify`."""

import inspect
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import xarray as xr

from oceanverify.engine.pairs import Pairs
from oceanverify.pairing import pair
from oceanverify.stats import decompositions, likelihood, saved, scores, screens, uncertainty
from oceanverify.stats.binding import OPTIONS, bind, documented
from oceanverify.stats.table import METRICS, Metric, Request

if TYPE_CHECKING:
    from oceanverify.plot import Plots


def _metric_method(metric: Metric) -> Callable[..., xr.DataArray]:
    needed = [p for p in metric.parameters if p.annotation is not bool]
    switches = [p.replace(kind=p.KEYWORD_ONLY) for p in metric.parameters if p not in needed]
    dim = OPTIONS[0].replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    rest = inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)
    signature = inspect.Signature([*needed, dim, *switches, rest])

    def method(self: "Verify", *args: Any, **kwargs: Any) -> xr.DataArray:
        given = signature.bind(*args, **kwargs).arguments
        options = {"dim": given.pop("dim", None), **given.pop("options", {})}
        return scores.score(self._pairs(), Request(metric, given), **options)

    method.__name__, method.__qualname__ = metric.name, f"Verify.{metric.name}"
    return documented(method, metric.function.__doc__, list(signature.parameters.values()))


@xr.register_dataset_accessor("verify")
class Verify:
    """Scores of a Dataset of pairs, or of their moments: `ds.verify.rmse(dim="time")`.

    It finds variables named `forecast` and `observation` (or `model`, `fcst`; `obs`, `observed`),
    or `error` alone. For other names call it: `ds.verify(forecast="a", observation="b")`.
    """

    def __init__(self, dataset: xr.Dataset, names: tuple[Hashable | None, ...] = ()):
        self._dataset, self._names = dataset, names

    def __call__(
        self,
        forecast: Hashable | None = None,
        observation: Hashable | None = None,
        *,
        error: Hashable | None = None,
    ) -> "Verify":
        """The same accessor, for variables of other names."""
        Pairs.find(self._dataset, forecast, observation, error)
        return Verify(self._dataset, (forecast, observation, error))

    def _pairs(self) -> Pairs:
        # xarray keeps accessors, and the Dataset may have changed since the last call.
        return Pairs.find(self._dataset, *self._names)

    summary = bind(scores.summary)
    counts = bind(scores.counts)
    skill = bind(scores.skill)
    vector_rmse = bind(scores.vector_rmse)
    screen = bind(screens.screen)
    moments = bind(saved.moments)
    decompose = bind(decompositions.decompose)
    likelihood = bind(likelihood.likelihood)
    interval = bind(uncertainty.interval)
    compare = bind(uncertainty.compare)

    @property
    def plot(self) -> "Plots":
        """Figures: `ds.verify.plot.diagram()`, `ds.verify.plot.map("bias")` and more."""
        from oceanverify.plot import Plots

        return Plots(self._pairs, self._dataset)

    if TYPE_CHECKING:  # the metrics are added from their table

        def __getattr__(self, name: str) -> Callable[..., xr.DataArray]: ...


for _metric in METRICS.values():
    setattr(Verify, _metric.name, _metric_method(_metric))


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
        qc: Any = None,
    ) -> Verify:
        """Pair this forecast with observations, as `ov.pair` does, ready to be scored."""
        return Verify(
            pair(self._forecast, observation, variable=variable, space=space, time=time, qc=qc)
        )
