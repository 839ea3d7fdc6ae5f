"""The shared options, from their spelling on the command line."""

import re
from typing import Any

import xarray as xr

from oceanverify import Regions, open_dataset
from oceanverify.qc import SCHEMES


def split(values: list[str] | None) -> list[str]:
    """A flag may be repeated, or hold several items with commas between."""
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def numbers(text: str, flag: str, example: str, counts: tuple[int, ...] = ()) -> list[float]:
    try:
        found = [float(item) for item in split([text])]
    except ValueError:
        found = []
    if not found or (counts and len(found) not in counts):
        raise ValueError(f"{flag} {text!r} is not understood; write it as {example}.")
    return found


def qc_option(values: list[str] | None) -> Any:
    """`none`, a scheme, `4,5`, or for each flag variable `NAME=4,5` or `NAME=reject:land,ice`."""

    def rule(text: str) -> Any:
        action, _, items = text.rpartition(":")
        if text.lower() in ("none", "false", "off", "no"):
            return False
        return text if text.lower() in SCHEMES else {action or "accept": split([items])}

    if not values:
        return None
    if all("=" in value for value in values):
        return {name: rule(text) for name, _, text in (value.partition("=") for value in values)}
    if any("=" in value for value in values):
        raise ValueError("Give --qc for all flags at once, or as NAME=RULE for each, but not both.")
    found = rule(",".join(values))
    if isinstance(found, dict) and "accept" not in found:
        raise ValueError(f"Name the flag variable too, as in --qc l2p_flags={values[0]}.")
    return found["accept"] if isinstance(found, dict) else found


def by_option(
    groups: list[str] | None,
    regions: list[str] | None,
    pairs: xr.Dataset,
    sources: list[xr.Dataset],
) -> list[Any] | None:
    """`time.month` or `depth=0,100,500`; and boxes as `NAME=west,east,south,north`."""
    by: list[Any] = []
    for group in groups or ():
        name, binned, edges = group.partition("=")
        if binned:
            is_dates = re.match(r"\d{4}-\d\d", edges)
            by.append(
                {name: split([edges]) if is_dates else numbers(edges, "--by", "depth=0,100,500")}
            )
            continue
        for name in split([group]):
            # Labels that are still in a file are read now, since their groups must be known.
            holder = next((d for d in (pairs, *sources) if name in d.variables), None)
            is_ready = holder is None or (holder is pairs and pairs[name].chunks is None)
            by.append(name if holder is None or is_ready else holder[name].compute())
    boxes = {
        name: numbers(box, "--region", "NAME=west,east,south,north", (4,))
        for name, _, box in (region.rpartition("=") for region in regions or ())
    }
    if len(boxes) < len(regions or ()) or "" in boxes:
        raise ValueError("Give each --region a name of its own: NAME=west,east,south,north.")
    return [*by, *([Regions(boxes)] if boxes else [])] or None


def array_option(text: str | None, *sources: xr.Dataset) -> Any:
    """A variable of one of the inputs, `FILE:VARIABLE`, or either with `=VALUE` to match."""
    if text is None:
        return None
    if match := re.fullmatch(r"(.+?)==?(-?[\d.]+)", text):
        found = array_option(match[1], *sources)
        if isinstance(found, str):
            raise ValueError(f"There is no variable {found!r} in the inputs.")
        return (found == float(match[2])).rename(text)
    path, _, name = text.rpartition(":")
    for source in [open_dataset(path)] if path else sources:
        if name in source.variables:
            return source[name]
    if path:
        raise ValueError(f"{path} has no variable {name!r}.")
    return name


def transform_option(text: str | None) -> str | float | None:
    return float(text) if text and re.fullmatch(r"-?\d*\.?\d+", text) else text


def variable_option(values: list[str] | None) -> Any:
    if len(values or ()) > 1:
        raise ValueError("Score one --variable at a time; `oceanverify run` takes several.")
    if len(names := split(values)) > 2:
        raise ValueError(f"Give one variable, or FORECAST,OBSERVATION; got {','.join(names)}.")
    return None if not names else names[0] if len(names) == 1 else tuple(names)


_AS_FLAGS = {
    r"variable=\('(.+?)', '(.+?)'\)": r"--variable \1,\2",
    r"qc=\[\.\.\.\] or qc=\{'(.+?)': \[\.\.\.\]\}": r"--qc 1,2 or --qc \1=1,2",
    r"qc=False": "--qc none",
    r"\b(qc|time|space|weights|dim|by)=['\"]([\w.]+)['\"]": r"--\1 \2",
    r"mask=\(ds\['mask'\] == 1\)": "--mask mask=1",
}


def as_flags(message: str) -> str:
    """A library message, with its remedies spelled for the command line."""
    for python, flag in _AS_FLAGS.items():
        message = re.sub(python, flag, message)
    return message
