"""`ds.verify.plot` and `tree.verify.plot`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Unpack

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.lines import Line2D

from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable, scorable
from oceanverify.plot import curves, diagrams, distributions, lines, maps, tables
from oceanverify.stats.binding import bind

_diagram_of_pairs = bind(diagrams.diagram)


class Plots:
    """Figures of pairs, or of their moments. Each takes `ax` and the options of any statistic."""

    def __init__(self, get_source: Callable[[], Scorable], dataset: xr.Dataset):
        self._source, self._dataset = get_source, dataset

    @functools.wraps(_diagram_of_pairs)
    def diagram(self, *, ax: Axes | None = None, **options: Unpack[Options]) -> list[Line2D]:
        if {"mae", "rmse"} <= set(self._dataset.data_vars) and not options:  # as from compare_qc
            return diagrams.diagram_of_scores(self._dataset, ax)
        return _diagram_of_pairs(self, ax=ax, **options)

    taylor = bind(diagrams.taylor)
    map = bind(maps.map)
    series = bind(lines.series)
    lead = bind(lines.lead)
    profile = bind(lines.profile)
    decomposition = bind(tables.decomposition)
    histogram = bind(distributions.histogram)
    qq = bind(distributions.qq)
    scorecard = bind(tables.scorecard)
    scatter = bind(distributions.scatter)
    performance = bind(curves.performance)
    fss = bind(curves.fss)
    ice_edge = bind(maps.ice_edge)
    rank_histogram = bind(curves.rank_histogram)
    reliability = bind(curves.reliability)
    spread = bind(lines.spread)
    spectrum = bind(curves.spectrum)

    def qc_stages(
        self, metrics: Sequence[str] | None = None, *, ax: Axes | None = None
    ) -> list[Line2D]:
        """The scores at each stage of a result of `ov.compare_qc`. Returns a list of lines.

        Parameters
        ----------
        metrics : list of str, optional
            By default rmse, tesd, mae and bias.
        """
        return tables.qc_stages(self._dataset, metrics, ax)


class TreePlots:
    """Figures that cover several variables. For any other, take a node: `tree[name].dataset`."""

    def __init__(self, nodes: Mapping[str, xr.Dataset]):
        self._nodes = nodes

    def scorecard(
        self,
        baseline: str,
        metrics: Iterable[str] = ("mae", "rmse"),
        *,
        level: float = 0.95,
        ax: Axes | None = None,
        **options: Unpack[Options],
    ) -> QuadMesh:
        """As `ds.verify.plot.scorecard`, with rows for each variable."""
        metrics = [metrics] if isinstance(metrics, str) else list(metrics)
        each = [
            tables.changes(scorable(pairs), baseline, metrics, level, options)
            for pairs in self._nodes.values()
        ]
        variables = xr.Variable("variable", list(self._nodes))
        joined = xr.concat(each, variables, coords="minimal", compat="override", join="outer")
        return tables.draw_changes(joined, level, ax)
