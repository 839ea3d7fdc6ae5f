"""Whether files describe the same grid and the same quantities."""

from collections.abc import Hashable, Mapping

import numpy as np

from oceanverify.cf.cell_methods import cell_methods, extremes_and_spreads
from oceanverify.cf.units import conversion, units_of
from oceanverify.description import QUANTITIES, is_named, quantity_of
from oceanverify.io.storage.source import Attrs, Field
from oceanverify.qc import is_flag, recognise

COMPARED_VALUES = 2**18
LABELS = ("units", "standard_name", "long_name", "cell_methods")


def agreed_attrs(name: str, attrs_by_path: Mapping[str, Attrs]) -> Attrs:
    """The attributes of one variable of several files, which must mean the same by it.

    They are the first file's, with any label that it lacks taken from the next that has it.
    """
    each = list(attrs_by_path.values())
    labels = {key: attrs[key] for attrs in reversed(each) for key in LABELS if key in attrs}
    _check_units(name, attrs_by_path)
    stated: dict[str, tuple[Hashable, str]] = {}
    previous = None
    for path, attrs in attrs_by_path.items():
        if previous is not None and _are_equal(attrs, previous):
            continue
        previous = attrs
        for subject, meaning in _meanings(name, labels | attrs).items():
            first, first_path = stated.setdefault(subject, (meaning, path))
            if meaning != first:
                raise ValueError(
                    f"{name!r} has different {subject} in {first_path} and {path}: {first} and"
                    f" {meaning}. Open them separately; score each, or relabel one and join them."
                )
    return labels | each[0]


def _meanings(name: str, attrs: Attrs) -> dict[str, Hashable]:
    """What the attributes say that would change a score."""
    if is_flag(name, attrs):
        scheme = recognise(name, attrs)
        return {"flag schemes": scheme and (scheme.accepted or scheme.failing_bits)}
    if "grid_mapping_name" in attrs:
        numbers = (key for key, value in attrs.items() if not isinstance(value, str))
        parameters = {f"values of {key}": str(np.float32(attrs[key])) for key in numbers}
        return {"map projections": attrs["grid_mapping_name"], **parameters}
    meanings: dict[str, Hashable] = {}
    if (quantity := quantity_of(name, attrs)) and quantity.name in QUANTITIES:
        meanings["quantities"] = quantity.name.removeprefix("in_situ_")
    if "formula_terms" in attrs:
        meanings["vertical coordinates"] = attrs.get("standard_name")
    for axis, method in reversed(cell_methods(attrs)):  # the first that was applied counts
        meanings[f"cell methods over {'time' if is_named(axis, 'time') else axis}"] = method
    if "cell_methods" in attrs:
        meanings["cell methods"] = " of ".join(extremes_and_spreads(attrs)[::-1]) or "plain values"
    return meanings


def _check_units(name: str, attrs_by_path: Mapping[str, Attrs]) -> None:
    """Two spellings of one unit are fine."""
    paths = {units_of(attrs): path for path, attrs in attrs_by_path.items()}
    spellings = [units for units in paths if units is not None]
    for other in spellings[1:]:
        try:
            same = np.allclose(conversion(spellings[0], other), (1, 0), rtol=1e-9, atol=0)
        except ValueError:
            same = False
        if not same:
            raise ValueError(
                f"{name!r} is in {spellings[0]!r} in {paths[spellings[0]]} but in {other!r} in"
                f" {paths[other]}. Open them separately, and convert one before joining them."
            )


def sample(field: Field) -> np.ndarray:
    """All the values of a modest variable, and a slice through the middle of a large one."""
    key: list[int] = []
    shape = field.array.shape
    while len(key) < len(shape) - 1 and np.prod(shape[len(key) :]) > COMPARED_VALUES:
        key.append(shape[len(key)] // 2)
    return np.asarray(field.array[tuple(key)])


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """Equal, but for the rounding of a writer that used float32."""
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    if {first.dtype.kind, second.dtype.kind} <= set("fiu"):
        return np.allclose(first, second, rtol=2e-7, atol=1e-12, equal_nan=True)
    return first.dtype == second.dtype and first.tobytes() == second.tobytes()  # NaT


def different_grids(name: str, first: str, second: str, how: str = "values") -> ValueError:
    return ValueError(
        f"{first} and {second} cannot be joined: {name!r} has different {how}. Files opened"
        " together must share one grid and differ in time or in variables; open these separately."
    )


def shared_attrs(each: list[Attrs]) -> Attrs:
    """The global attributes that are true of every file."""
    return {
        key: value
        for key, value in each[0].items()
        if all(key in attrs and _equal(attrs[key], value) for attrs in each)
    }


def _are_equal(first: Attrs, second: Attrs) -> bool:
    return first.keys() == second.keys() and all(_equal(first[key], second[key]) for key in first)


def _equal(first: object, second: object) -> bool:
    return first == second if type(first) is type(second) is str else str(first) == str(second)
