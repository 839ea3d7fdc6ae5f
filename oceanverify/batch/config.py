"""A config: a verification, where its results go and where it is computed."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator

from oceanverify.batch.execution import Execution
from oceanverify.verification import Verification
from oceanverify.verification.reading import Document, as_yaml, mistakes_in, without_secrets
from oceanverify.verification.values import Expanded, mistake, setting

STORE = "store"


class Config(Verification):
    """A batch run."""

    output: Expanded = setting(
        "The folder for the results and the store, relative to the config.", "results"
    )
    execution: Execution = Field(default_factory=Execution, description="Where to compute.")

    _as_typed: object = PrivateAttr(None)

    @property
    def results(self) -> Path:
        return self.folder / self.output

    def published(self) -> str:
        """The settings as YAML that may be shared: with no comment, and no credentials."""
        return as_yaml(without_secrets(self._as_typed))

    @model_validator(mode="after")
    def _suits_a_batch_run(self) -> Self:
        folders = [STORE]
        for name in self.cases:
            for folder, recipe in self.recipes_of(name).items():
                if not re.fullmatch(r"\w[\w -]{0,159}", folder) or folder.lower() in folders:
                    raise mistake(
                        f"A case's name is its folder's, so it needs one of its own (not {STORE!r})"
                        f" made of letters, digits, _ and -; got {folder!r}.",
                        *("cases", name),
                    )
                folders.append(folder.lower())
                if recipe.whole_record and any(given.rolling for given in recipe.inputs):
                    raise mistake(
                        f"{recipe.whole_record} needs all the pairs at once, but the files of a"
                        " `rolling` input get deleted. Leave one of the two out.",
                        *("cases", name),
                    )
        return self


def load_config(path: str | Path) -> Config:
    """Read a YAML file. Each mistake in it is named by its line and its keys."""
    path = Path(path)
    document = Document.read(path)
    try:
        config = Config.model_validate(document.data)
    except ValidationError as error:
        lines = [
            f"{path}, line {document.line_of(place)}{', ' * bool(place)}"
            f"{'.'.join(map(str, place))}: {message}"
            for place, message in mistakes_in(error)
        ]
        raise ValueError("\n".join(lines)) from None
    config._folder, config._as_typed = path.absolute().parent, document.data
    return config
