"""Paths and URLs with globs and date codes, and the files that they match."""

import datetime
import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

import numpy as np

from oceanverify.io.storage.files import UnreadableError
from oceanverify.io.storage.remote import Address, is_url, without_credentials

Dates = dict[str, np.datetime64 | None]  # by path
_TOKENS = re.compile(r"(%.?|\*\*/|\*|\?|\[[^]/]+\])")
_URL_ESCAPE = re.compile(r"%%|%(?=[0-9A-F][0-9A-Fa-f])")  # such as %20, which is no date code
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2}
_RANGES = {"Y": r"[12]\d{3}", "m": "0[1-9]|1[0-2]", "d": r"[0-3]\d", "j": r"[0-3]\d\d"}
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*?", "?": "[^/]", "%%": "%"}


def shown(path: str) -> str:
    """A path as messages and records may show it."""
    return without_credentials(path) if is_url(path) else path


class Pattern:
    """One entry of `files`."""

    def __init__(self, typed: str):
        self._typed = typed
        self.text = text = _URL_ESCAPE.sub("%%", shown(typed)) if is_url(typed) else typed
        if re.search(r"\{[^}]*(%|date|year|yyyy)[^}]*\}|YYYY", text):
            raise ValueError(f"Write the date in {text!r} with plain codes, as in sst_%Y%m%d.nc.")
        codes = {token[1:] for token in _TOKENS.split(text) if token.startswith("%")} - {"%"}
        if strange := sorted(codes - _DIGITS.keys()):
            raise ValueError(
                f"%{strange[0]} in {text!r} is not one of %Y, %y, %m, %d, %j and %H. Use * for"
                " other parts of a name, and %% for a percent sign."
            )
        if (codes and not codes & {"Y", "y"}) or ("d" in codes and "m" not in codes):
            raise ValueError(f"The date in {text!r} lacks its year or its month.")
        self.unit = "D" if codes & {"d", "j"} else "M" if "m" in codes else "Y" if codes else None
        # The folders that all its files share, and what follows them.
        self.fixed = text[: _TOKENS.split(text.rstrip("/"))[0].rfind("/") + 1]
        self.rest = text.removeprefix(self.fixed).rstrip("/")

    def root(self, folder: Path) -> str:
        """The deepest folder that holds all its files."""
        return self.fixed if is_url(self.text) else os.path.abspath(folder / self.fixed)

    def whole(self, folder: Path) -> str:
        return os.path.join(self.root(folder), self.rest)

    def at(self, folder: Path, date: np.datetime64) -> str:
        """The path that a date would have."""
        name = date.astype("M8[s]").item().strftime(self.rest.replace("%H", "??"))
        return os.path.join(self.root(folder), name)

    def find(
        self, folder: Path, years: Iterable[int] | None, storage_options: Mapping[str, object]
    ) -> Dates:
        """Each file, with the date in its name. Folders of years not listed are not entered."""
        by_year = years is not None and "%Y" in os.path.dirname(self.text)
        each_year = list(years or ()) if by_year else [None]
        if is_url(self.text):
            paths = [url for year in each_year for url in self._urls(year, storage_options)]
        elif self.unit is None and (folder / self.text).exists():
            paths = [os.path.abspath(folder / self.text)]
        else:
            globs = (self._glob(year) for year in each_year)
            names = (n for each in globs for n in glob.glob(each, root_dir=folder, recursive=True))
            paths = sorted(os.path.abspath(os.path.join(folder, name)) for name in names)
        return {**self.dates_in(folder, paths)} if self.unit else dict.fromkeys(paths)

    def dates_in(self, folder: Path, paths: Iterable[str]) -> dict[str, np.datetime64]:
        """The date of each absolute path that matches."""
        root = re.escape(self.root(folder).replace(os.sep, "/").rstrip("/"))
        regex = re.compile(f"{root}/{_regex(self.rest)}/?")
        dates = {path: _date(regex.fullmatch(shown(path).replace(os.sep, "/"))) for path in paths}
        return {path: date for path, date in dates.items() if date is not None}

    def split(self, path: str) -> tuple[str, np.datetime64 | None] | None:
        """The root and the date of a path that would match if the pattern had another root."""
        regex = _regex(self.rest)
        for root in PurePath(path).parents:
            if match := re.fullmatch(regex, PurePath(path).relative_to(root).as_posix()):
                date = _date(match)
                return None if self.unit and date is None else (str(root), date)
        return None

    def _urls(self, year: int | None, storage_options: Mapping[str, object]) -> list[str]:
        if not (self.unit or "*" in self.text):
            return [self._typed]
        # Credentials before the host go with the listing, and those in the query with each file.
        before, mark, query = self._typed.partition("?")
        login = re.search(r"://[^/]*@", before)
        wanted = re.sub(r"\**(\[[^]/]+\]\**)+", "*", self._glob(year))  # all that a URL can have
        wanted = wanted.replace("://", login[0], 1) if login else wanted
        try:
            found = Address.of(wanted, storage_options).matches()
        except UnreadableError:
            raise
        except ValueError:  # nothing matches
            return []
        return [address.url + mark + query for address in found]

    def _glob(self, year: int | None) -> str:
        codes = {f"%{code}": "[0-9]" * digits for code, digits in _DIGITS.items()} | {"%%": "%"}
        codes |= {"%Y": str(year)} if year else {}
        return "".join(codes.get(token, token) for token in _TOKENS.split(self.text))


def _regex(text: str) -> str:
    parts, seen = [], set()
    for token in _TOKENS.split(text):
        code = token[1:]
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("%"):
            digits = _RANGES.get(code, r"\d\d")
            parts.append(f"(?P={code})" if code in seen else f"(?P<{code}>{digits})")
            seen.add(code)
        elif _TOKENS.fullmatch(token):  # a set of letters
            parts.append(re.sub(r"^\[!", "[^", token.replace("[^", r"[\^")))
        else:
            parts.append(re.escape(token))
    return "".join(parts)


def _date(match: re.Match[str] | None) -> np.datetime64 | None:
    parts = {code: int(digits) for code, digits in match.groupdict().items()} if match else {}
    if not parts:
        return None
    year = parts.get("Y") or parts["y"] + (1900 if parts["y"] > 68 else 2000)
    try:
        date = datetime.datetime(year, parts.get("m", 1), parts.get("d", 1), parts.get("H", 0))
    except ValueError:  # digits that are no date
        return None
    if "j" in parts:
        date = date.replace(month=1, day=1) + datetime.timedelta(parts["j"] - 1)
    return np.datetime64(date, "s")
