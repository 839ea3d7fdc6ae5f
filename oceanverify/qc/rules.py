"""From the `qc` option to a test of each flag variable."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify import chunks
from oceanverify.qc.ownership import Variables
from oceanverify.qc.schemes import (
    SCHEMES,
    STATUS,
    Attrs,
    Code,
    Scheme,
    as_code,
    flag_role,
    is_aggregate,
    listed,
    recognise,
)
from oceanverify.spelling import typed

Condition = tuple[int, int | None]
"""A mask, and the value under it; None stands for any of its bits."""

_EVERY_BIT = -1
_KEYS = ("accept", "reject", "require", "reject_bits", "require_bits")


@dataclass(frozen=True)
class Rule:
    """Which flag values pass."""

    accepted: tuple[Code, ...] | None = None  # None: any value that is present
    rejected: tuple[Code, ...] = ()
    forbidden: tuple[Condition, ...] = ()  # these two are for bit fields
    required: tuple[Condition, ...] = ()
    fill: Code | None = None
    erased: tuple[Code, ...] = ()  # as in its Scheme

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

    def _code_passes(self, code: Code) -> bool:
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


def _among(flags: np.ndarray, codes: Iterable[Code | None]) -> np.ndarray:
    found = np.zeros(flags.shape, bool)
    for code in codes:
        if code is not None and not isinstance(code, str):
            found |= flags == code
    return found


def resolve_rules(qc: object, own: list[str], variables: Variables) -> dict[str, Rule]:
    """The rule for each flag variable that applies, given the pairs' own flags."""
    if isinstance(qc, xr.DataArray) and qc.ndim:
        raise ValueError("qc is a rule, not the flags. Add them to the pairs, or pass mask=.")
    qc = bool(qc) if isinstance(qc, np.bool_) else qc
    if qc is False or (qc is None and not own):
        return {}
    # A test comes back into force if the flag that outranks it is switched off.
    waived = [name for name in own if isinstance(qc, Mapping) and qc.get(name) is False]
    outranked = _outranked([n for n in own if n in variables and n not in waived], variables)
    requests: dict[str, object] = {name: None for name in own if name not in outranked}
    if isinstance(qc, Mapping):
        for name, request in qc.items():
            if name not in variables and request is not False:
                near = difflib.get_close_matches(name, [str(known) for known in variables], 1)
                raise ValueError(
                    f"qc names {name!r}, which the pairs do not have. Their flags are {own}."
                    + (f" Did you mean {near[0]!r}?" if near else "")
                )
            requests[name] = request
            if f"forecast_{name}" in own and f"forecast_{name}" not in qc:
                requests[f"forecast_{name}"] = request
    elif qc is not None and qc is not True:
        requests.update(dict.fromkeys(_addressed_by(qc, list(requests), variables), qc))
    rules = {name: _rule(name, request, variables) for name, request in requests.items()}
    return {name: rule for name, rule in rules.items() if rule is not None}


def _outranked(flags: list[str], variables: Variables) -> set[str]:
    """The tests behind an aggregate flag: those of the same thing, in its scheme or in none."""

    def subject(flag: str) -> tuple[bool, str]:
        """Whether it is the forecast's flag, and what it judges. Time goes with position."""
        attrs = variables[flag].attrs
        return "flag_name" in attrs, flag_role(flag, attrs).replace("time", "position")

    schemes = {flag: recognise(flag, variables[flag].attrs) for flag in flags}
    aggregates = [flag for flag in flags if is_aggregate(flag, variables[flag].attrs)]
    return {
        flag
        for aggregate in aggregates
        for flag, scheme in schemes.items()
        if flag not in aggregates
        and subject(flag) == subject(aggregate)
        and (scheme is None or scheme.name == "meanings" or scheme == schemes[aggregate])
    }


def _addressed_by(qc: object, flags: list[str], variables: Variables) -> list[str]:
    """The flags that a list of values, or the name of a scheme, is meant for."""
    quality, status = [], []
    for name in flags:
        attrs = variables[name].attrs if name in variables else {}
        scheme = recognise(name, attrs) if name in variables else None
        if scheme is STATUS:
            status.append(name)
        elif scheme is None or (
            scheme.name not in ("details", "screen")
            # A list is about values. Flags of position, time and depth keep their scheme's rule.
            and (isinstance(qc, str) or flag_role(name, attrs) == "value")
        ):
            quality.append(name)
    if not (quality or status):
        raise ValueError(
            f"{typed(qc=qc)} was given, but the pairs have no flags to apply it to. Name the flag"
            f" variable, as in {typed(qc={'my_flags': qc})}, or leave qc out."
        )
    return quality or status


def _rule(name: str, request: object, variables: Variables) -> Rule | None:
    if request is False:
        return None
    if name not in variables:
        raise ValueError(
            f"The observations name the QC flags {name!r}, which were left behind. Pass the whole"
            f" Dataset, or open the file with ov.open_dataset, or use {typed(qc=False)} to score"
            " without QC."
        )
    flag = variables[name]
    scheme = recognise(name, flag.attrs)
    if isinstance(request, str) and request.lower() in SCHEMES:
        scheme, request = SCHEMES[request.lower()], None
    if request is not None and request is not True:
        rule = _requested(name, request, flag.attrs, is_text=flag.dtype.kind in "OSUT")
    elif scheme is None:
        raise ValueError(_unknown_scheme(name, flag))
    elif scheme.failing_bits:
        rule = Rule(forbidden=((scheme.failing_bits, None),))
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
        """The codes, and their ASCII numbers if the scheme stores those."""
        characters = [str(code) for code in codes if scheme.ascii_codes and len(str(code)) == 1]
        return codes + tuple(map(ord, characters))

    accepted = None if rule.accepted is None else stored(rule.accepted)
    return replace(rule, accepted=accepted, rejected=stored(rule.rejected), erased=scheme.erased)


def _requested(name: str, request: object, attrs: Attrs, is_text: bool) -> Rule:
    """The rule that the user has written out, in values, masks, bit numbers or meanings."""
    keyed = request if isinstance(request, Mapping) else {"accept": request}
    if unknown := [key for key in keyed if key not in _KEYS]:
        raise ValueError(f"The rule for {name!r} has the key {unknown[0]!r}; use one of {_KEYS}.")
    items = {key: _codes(keyed.get(key, [])) for key in _KEYS}
    meanings, is_bit_field = _meanings(attrs), "flag_masks" in attrs

    def looked_up(item: Code) -> list[tuple[int, Code | None]]:
        is_word = isinstance(item, str) and (meanings or not is_text)
        if is_word and (found := _look_up(name, str(item), meanings)):
            return found
        return [(int(item), None) if is_bit_field else (_EVERY_BIT, item)]

    def values(key: str) -> tuple[Code, ...]:
        found = {value for item in items[key] for _, value in looked_up(item) if value is not None}
        return tuple(sorted(found, key=str))

    def conditions(key: str) -> list[Condition]:
        return [_condition(*found) for item in items[key] for found in looked_up(item)]

    forbidden: list[Condition] = [(1 << int(bit), None) for bit in items["reject_bits"]]
    required = (*((1 << int(bit), None) for bit in items["require_bits"]), *conditions("require"))
    if not is_bit_field:
        accepted = values("accept") if "accept" in keyed else None
        return Rule(accepted, values("reject"), tuple(forbidden), required)
    forbidden += conditions("reject")
    accepted = tuple(items["accept"]) if "accept" in keyed else None
    if any(isinstance(item, str) for item in items["accept"]):
        # Bits combine, so to accept some conditions is to forbid all the others.
        allowed, accepted = conditions("accept"), None
        declared = (_condition(mask, value) for _, mask, value in meanings)
        forbidden += [condition for condition in declared if condition not in allowed]
    return Rule(accepted, (), tuple(forbidden), required)


def _codes(given: object) -> list[Code]:
    is_one = isinstance(given, str | bytes) or getattr(given, "ndim", 1) == 0
    return listed(list(given) if isinstance(given, Iterable) and not is_one else given)


def _condition(mask: int, value: Code | None) -> Condition:
    return mask, None if value is None else int(value)


def _meanings(attrs: Attrs) -> list[tuple[str, int, Code | None]]:
    """Each of a flag's meanings, with its mask and the value under that."""
    words = [str(word).lower() for word in listed(attrs.get("flag_meanings", ""))]
    masks = [mask for mask in listed(attrs.get("flag_masks", "")) if isinstance(mask, int)]
    values: list[Code | None] = [*listed(attrs.get("flag_values", ""))]
    if masks and not values:
        values = [None] * len(words)
    return list(zip(words, masks or [_EVERY_BIT] * len(words), values, strict=False))


def _look_up(
    name: str, word: str, meanings: list[tuple[str, int, Code | None]]
) -> list[tuple[int, Code | None]]:
    """The masks and values that a word stands for; none for a letter flag."""
    found = [(mask, value) for meaning, mask, value in meanings if meaning == word.lower()]
    if not found and len(word) > 1:
        raise ValueError(
            f"{word!r} is neither a scheme ({', '.join(SCHEMES)}) nor a meaning of {name!r}"
            f" ({', '.join(meaning for meaning, *_ in meanings) or 'it lists none'})."
        )
    return found


def _unknown_scheme(name: str, flag: xr.Variable) -> str:
    seen = pd.unique(chunks.first_block(flag.data).ravel())
    found = sorted({as_code(value) for value in seen if not pd.isna(value)}, key=str)[:20]
    meanings = f" meaning {flag.attrs['flag_meanings']!r}" if "flag_meanings" in flag.attrs else ""
    return (
        f"The flags {name!r} follow no known scheme; they hold {found}{meanings}. Say which values"
        f" are good with {typed(qc=[...])} or {typed(qc={name: [...]})}, name a scheme (such as"
        f" {typed(qc='argo')}), or use {typed(qc=False)} to score without QC."
    )
