"""Formulas over moments, in as few passes as they allow."""

from collections.abc import Callable, Mapping

from oceanverify.cf.units import is_temperature
from oceanverify.engine.moments import Formula, Layout, layout_for
from oceanverify.engine.overlaps import in_parts
from oceanverify.engine.pairs import check_format
from oceanverify.engine.reduce import Cells, given, reduce
from oceanverify.engine.sample import Sample


def evaluate_over(sample: Sample, formulas: Mapping[str, Formula]) -> dict[str, Cells]:
    """Each formula's value in each cell."""
    from oceanverify.engine.reducers import MomentReducer  # loads Numba

    layout = layout_for(formulas.values(), sample.keeps_weights)
    if sample.pairs.are_moments:
        return _pool(sample, layout, formulas)
    if any(term.needs_sides for term in layout.terms):
        require_pairs(sample, _asking(formulas, lambda own: any(t.needs_sides for t in own.terms)))
    earlier = {
        f"{term.name} {position}": formula
        for term in layout.terms
        for position, formula in enumerate(term.given)
    }
    if earlier:
        sample = given(sample, evaluate_over(sample, earlier))
    if layout.counts:
        sample = sample.with_reasons()
    parted, members = in_parts(sample)
    found = reduce(parted, MomentReducer(layout, formulas, is_temperature(sample.units)), members)
    return {name: cells.reshape(sample.result_shape) for name, cells in found.items()}


def require_pairs(sample: Sample, what: str, sides: bool = True) -> None:
    """Refuse moments, and with `sides` also errors that come without forecast and observation."""
    if sample.pairs.are_moments:
        raise ValueError(f"{what} needs the pairs themselves, and these are their moments.")
    if sides and sample.pairs.observation is None:
        raise ValueError(f"{what} needs the forecast and the observation, not only their errors.")


def _asking(formulas: Mapping[str, Formula], test: Callable[[Layout], bool]) -> str:
    return ", ".join(name for name, f in formulas.items() if test(layout_for([f], False)))


def _pool(sample: Sample, layout: Layout, formulas: Mapping[str, Formula]) -> dict[str, Cells]:
    from oceanverify.engine.reducers import PoolingReducer

    stored = check_format(sample.pairs.dataset).data_vars
    if any(term.given for term in layout.terms):
        require_pairs(sample, _asking(formulas, lambda own: any(t.given for t in own.terms)))
    if lacking := _asking(formulas, lambda own: not set(own.names) <= set(stored)):
        raise ValueError(
            f"These moments were made without what {lacking} needs. Make them again from the"
            " pairs, and name it in moments(metrics=[...])."
        )
    rows = {name: stored[name].variable for name in layout.names if name in stored}
    return reduce(sample.with_extras(rows), PoolingReducer(layout, formulas))
