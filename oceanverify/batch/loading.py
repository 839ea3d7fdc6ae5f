"""From a YAML file to a config, or to the place of each mistake in it."""

from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from oceanverify.batch.config import Config

_MOST_SHOWN = 8


class _Loader(yaml.SafeLoader):
    """Leaves values as typed: YAML would read `NO` as false, 010 as 8 and 12:00:00 as 43200."""

    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in lines:
                    problem = f"the key {key.value!r} is also on line {lines[key.value]}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        return node


def load_config(path: str | Path) -> Config:
    path = Path(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        loader = _Loader(text)
        root = loader.get_single_node()
        return Config.model_validate(root and loader.construct_document(root)).read_from(path, text)
    except FileNotFoundError:
        raise ValueError(f"There is no config {path}. Check the path.") from None
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise ValueError(f"{path} is not UTF-8 text. Save it as that.") from None
    except yaml.MarkedYAMLError as error:
        raise ValueError(_syntax_error(path, error)) from None
    except ValidationError as error:
        found = [_described(path, root, each) for each in error.errors()[:_MOST_SHOWN]]
        raise ValueError("\n".join(found)) from None


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    problem, mark = str(error.problem), error.problem_mark
    assert mark is not None
    advice = "Check the indentation, and put quotes round a value with : # { or [ in it."
    if "is also on line" in problem:
        advice = "Keep one."
    elif "'\\t'" in problem:
        problem, advice = "there is a tab", "YAML takes only spaces."
    elif "'%'" in problem or "alias" in f"{error.context} {problem}":
        advice = "Put quotes round a path that starts with % or *."
    return f"{path}, line {mark.line + 1}: {problem}. {advice}"


def _described(path: Path, root: Any, error: Any) -> str:
    place = [*error["loc"], *error.get("ctx", {}).get("place", ())]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = "This is needed, and missing."
    elif error["type"] not in ("config", "value_error"):
        message = f"{message.partition(', unable')[0]}; got {error['input']!r}."
    where = ".".join(map(str, place))
    return f"{path}, line {_line_of(root, place)}{where and ', '}{where}: {message}"


def _line_of(node: Any, place: list[Any]) -> int:
    """The line of the deepest part of a place that the file has."""
    line = 0
    for step in place:
        if isinstance(node, yaml.MappingNode):
            children = {key.value: (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {number: (item, item) for number, item in enumerate(node.value)}
        else:
            break
        if step in children:
            start, node = children[step]
            line = start.start_mark.line
    return line + 1
