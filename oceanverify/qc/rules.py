"""From the `qc` option to a test of each flag variable."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify import chunks
from oceanverify.qc.schemes import SCHEMES, Code, Scheme, as_code, flag_role, listed, recognise

_EVERY_BIT = -1
_KEYS = ("accept", "reject", "require", "reject_bits", "require_bits")


@dataclass(frozen=True)
class Rule:
    """Which flag values pass. A condition is a mask and the value under it, or None for any bit."""

    accepted: tuple[Code, ...] | None = None
    rejected: tuple[Code, ...] = ()
    forbidden: tuple[tuple[int, int | None], ...] = ()
    required: tuple[tuple[int, int | None], ...] = ()
    fill: Code | None = None
    erased: tuple[Code, ...] = ()

    def passes(self, flags: np.ndarray) -> np.ndarray:
        """True where a flag passes; a missing flag never does."""
        if flags.dtype.kind in "iuf":
            return self._numbers_pass(flags)
        if flags.dtype == "S1":
            table = [self._code_passes(as_code(bytes([byte]).strip(b"\0"))) for byte in range(256)]
            return np.array(table)[flags.view(np.uint8)]
        codes, found = pd.factorize(flags.ravel())
        table = [self._code_passes(as_code(value)) for value in found]
        return np.array([*table, False])[codes].reshape(flags.shape)

    def _code_passes(self, code: Any) -> bool:
        if not isinstance(code, str):
            return bool(self._numbers_pass(np.array(code)))
        if self.accepted is not None:
            return code in self.accepted and code not in self.rejected
        return not (self.forbidden or self.required or code in ("", self.fill, *self.rejected))

    def _numbers_pass(self, flags: np.ndarray) -> np.ndarray:
        if self.accepted is None:
            passed = np.isfinite(flags) & ~_among(flags, [self.fill])
        else:
            passed = _among(flags, self.accepted)
        if self.rejected:
            passed = passed & ~_among(flags, self.rejected)
        if self.forbidden or self.required:
            bits = flags if flags.dtype.kind == "i" else np.where(passed, flags, 0)
            bits = bits.astype(np.int64)
            for conditions, wanted in ((self.forbidden, False), (self.required, True)):
                for mask, value in conditions:
                    holds = (bits & mask) != 0 if value is None else (bits & mask) == value
                    passed = passed & (holds == wanted)
        return np.asarray(passed)

    def accepted_run(self) -> tuple[int, int] | None:
        """The lowest value and the span, if the rule is just a run of small numbers."""
        values = sorted({code for code in self.accepted or () if isinstance(code, int)})
        plain = not (self.rejected or self.forbidden or self.required)
        if plain and values and 0 <= values[0] <= values[-1] == values[0] + len(values) - 1 < 128:
            return values[0], len(values) - 1
        return None

    def __str__(self) -> str:
        parts = []
        if self.accepted is not None:
            parts.append(f"in {list(self.accepted)}")
        if self.rejected:
            parts.append(f"not in {list(self.rejected)}")
        for word, conditions in (("without", self.forbidden), ("with", self.required)):
            if conditions:
                shown = (f"{m}" if value is None else f"{m}={value}" for m, value in conditions)
                parts.append(f"{word} masks [{', '.join(shown)}]")
        return " and ".join(parts) or "present"


def _among(flags: np.ndarray, codes: Iterable[Any]) -> np.ndarray:
    found = np.zeros(flags.shape, bool)
    for code in codes:
        if code is not None and not isinstance(code, str):
            found |= flags == code
    return found


def resolve_rules(qc: Any, own: list[str], variables: Mapping[Any, xr.Variable]) -> dict[str, Rule]:
    """The rule for each flag variable that applies, given the pairs' own flags."""
    if isinstance(qc, xr.DataArray) and qc.ndim:
        raise ValueError("qc is a rule, not the flags. Add them to the pairs, or pass mask=.")
    qc = bool(qc) if isinstance(qc, np.bool_) else qc
    if qc is False or (qc is None and not own):
        return {}
    requests: dict[str, Any] = dict.fromkeys(own)
    if isinstance(qc, Mapping):
        for name, request in qc.items():
            if name not in variables and request is not False:
                near = difflib.get_close_matches(name, [str(known) for known in variables], 1)
                raise ValueError(
                    f"qc names {name!r}, which the pairs do not have. Their flags are {own}."
                    + (f" Did you mean {near[0]!r}?" if near else "")
                )
            requests[name] = request
            if f"forecast_{name}" in requests and f"forecast_{name}" not in qc:
                requests[f"forecast_{name}"] = request
    elif qc is not None and qc is not True:
        chosen = [name for name in own if name not in variables or _follows(qc, name, variables)]
        if not chosen:
            raise ValueError(
                f"qc={qc!r} was given, but the pairs have no flags to apply it to. Name the flag"
                f" variable, as in qc={{'my_flags': {qc!r}}}, or leave qc out."
            )
        requests.update(dict.fromkeys(chosen, qc))
    rules = {name: _rule(name, request, variables) for name, request in requests.items()}
    return {name: rule for name, rule in rules.items() if rule is not None}


def _follows(qc: Any, name: str, variables: Mapping[Any, xr.Variable]) -> bool:
    """A plain list is about values; flags of position, time and depth keep their scheme's rule."""
    attrs = variables[name].attrs
    scheme = recognise(name, attrs)
    if scheme is None:
        return True
    if scheme.name in ("details", "screen"):
        return False
    return isinstance(qc, str) or flag_role(name, attrs) == "value"


def _rule(name: str, request: Any, variables: Mapping[Any, xr.Variable]) -> Rule | None:
    if request is False:
        return None
    if name not in variables:
        raise ValueError(
            f"The observations name the QC flags {name!r}, which were left behind. Pass the whole"
            " Dataset, or open the file with ov.open_dataset, or use qc=False to score without QC."
        )
    flag = variables[name]
    scheme = recognise(name, flag.attrs)
    if isinstance(request, str) and request.lower() in SCHEMES:
        scheme, request = SCHEMES[request.lower()], None
    if request is not None and request is not True:
        rule = _requested(name, request, flag.attrs, is_text=flag.dtype.kind in "OSUT")
    elif scheme is None:
        raise ValueError(_unknown_scheme(name, flag))
    elif (accepted := scheme.accepted_for(flag_role(name, flag.attrs))) is None:
        return None
    else:
        rule = Rule(accepted)
    fill = flag.attrs.get("_FillValue", flag.encoding.get("_FillValue"))
    return _in_scheme(replace(rule, fill=None if fill is None else as_code(fill)), scheme)


def _in_scheme(rule: Rule, scheme: Scheme | None) -> Rule:
    if scheme is None:
        return rule

    def stored(codes: tuple[Code, ...]) -> tuple[Code, ...]:
        characters = [str(code) for code in codes if scheme.ascii_codes and len(str(code)) == 1]
        return codes + tuple(map(ord, characters))

    accepted = None if rule.accepted is None else stored(rule.accepted)
    return replace(rule, accepted=accepted, rejected=stored(rule.rejected), erased=scheme.erased)


def _requested(name: str, request: Any, attrs: Mapping[Any, Any], is_text: bool) -> Rule:
    request = request if isinstance(request, Mapping) else {"accept": request}
    if unknown := [key for key in request if key not in _KEYS]:
        raise ValueError(f"The rule for {name!r} has the key {unknown[0]!r}; use one of {_KEYS}.")
    items: dict[str, list[Any]] = {
        key: listed(list(given) if isinstance(given, Iterable) and _many(given) else given)
        for key in _KEYS
        for given in [request.get(key, [])]
    }
    meanings = _meanings(attrs)
    bitwise = "flag_masks" in attrs

    def conditions(key: str) -> list[tuple[int, Any]]:
        plain = [(item, None) if bitwise else (_EVERY_BIT, item) for item in items[key]]
        return [
            condition
            for item, given in zip(items[key], plain, strict=True)
            for condition in (_look_up(name, item, meanings) if meanings or not is_text else [])
            or [given]
        ]

    def values(key: str) -> tuple[Code, ...]:
        return tuple(sorted({value for _, value in conditions(key)}, key=str))

    forbidden = [(1 << bit, None) for bit in items["reject_bits"]]
    required = [(1 << bit, None) for bit in items["require_bits"]] + conditions("require")
    if not bitwise:
        accepted = values("accept") if "accept" in request else None
        return Rule(accepted, values("reject"), tuple(forbidden), tuple(required))
    forbidden += conditions("reject")
    accepted = tuple(items["accept"]) if "accept" in request else None
    if any(isinstance(item, str) for item in items["accept"]):
        # Bits combine, so to accept some conditions is to forbid all the others.
        allowed, accepted = conditions("accept"), None
        forbidden += [condition for _, condition in meanings if condition not in allowed]
    return Rule(accepted, (), tuple(forbidden), tuple(required))


def _many(given: Any) -> bool:
    return not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0


def _meanings(attrs: Mapping[Any, Any]) -> list[tuple[str, tuple[Any, Any]]]:
    words = [str(word).lower() for word in listed(attrs.get("flag_meanings", ""))]
    masks = listed(attrs.get("flag_masks", "")) or [_EVERY_BIT] * len(words)
    values: list[Any] = listed(attrs.get("flag_values", ""))
    if "flag_masks" in attrs and not values:
        values = [None] * len(words)
    return list(zip(words, zip(masks, values, strict=False), strict=False))


def _look_up(name: str, item: Any, meanings: list[tuple[str, Any]]) -> list[tuple[int, Any]]:
    """The conditions that a word stands for; none for a number or a letter flag."""
    if not isinstance(item, str):
        return []
    found = [condition for word, condition in meanings if word == item.lower()]
    if not found and len(item) > 1:
        raise ValueError(
            f"{item!r} is neither a scheme ({', '.join(SCHEMES)}) nor a meaning of {name!r}"
            f" ({', '.join(word for word, _ in meanings) or 'it lists none'})."
        )
    return found


def _unknown_scheme(name: str, flag: xr.Variable) -> str:
    seen = pd.unique(chunks.first_block(flag.data).ravel())
    found = sorted({as_code(value) for value in seen if not pd.isna(value)}, key=str)[:20]
    meanings = f" meaning {flag.attrs['flag_meanings']!r}" if "flag_meanings" in flag.attrs else ""
    return (
        f"The flags {name!r} follow no known scheme; they hold {found}{meanings}. Say which values"
        f" are good with qc=[...] or qc={{{name!r}: [...]}}, name a scheme (such as qc='argo'), or"
        " use qc=False to score without QC."
    )
