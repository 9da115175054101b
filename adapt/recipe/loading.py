"""Read a YAML file and `key=value` overrides into a validated recipe."""

import json
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from adapt.errors import AdaptError
from adapt.recipe.schema import Recipe
from adapt.recipe.suggestions import Suggestions
from adapt.recipe.values import Origin, as_list

# Keys that exclude each other: an override of one takes the place of the other.
_ALTERNATIVES = {
    "tokens": ("epochs", "stages"),
    "epochs": ("tokens",),
    "stages": ("tokens",),
    "base": ("scratch",),
    "scratch": ("base",),
}
_STAGE_KEY = re.compile(r"training\.(stages|stage_overrides)\.(\d+)(\.\w+)?")

# The recipe in a run folder includes its word lists. Other recipes have a few kilobytes and six levels.
_MAX_BYTES = 20_000_000
_MAX_LEVELS = 32
_MAX_REPEATED_CHARACTERS = 1_000_000
_MAX_KEY_CHARACTERS = 200
_MAX_ERRORS = 100
_TOO_DEEP = f"values are nested more than {_MAX_LEVELS} levels deep: check the brackets and the indentation"
_TOO_REPEATED = f"aliases repeat more than {_MAX_REPEATED_CHARACTERS:,} characters in all: use fewer"

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 100


class _LimitExceeded(yaml.MarkedYAMLError):
    """The YAML is valid, but larger or deeper than any recipe needs."""


class _BoundedLoader(yaml.SafeLoader):
    """Refuses deep nesting, and aliases that multiply, before anything is built from them."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._level = self._repeated = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """The characters and levels of each finished node, with its aliases written out."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        self._level += 1
        self._require(self._level <= _MAX_LEVELS, _TOO_DEEP, event)
        node = super().compose_node(parent, index)
        assert node
        self._level -= 1
        if isinstance(event, yaml.AliasEvent):
            self._require(node in self._extents, "an alias is used within its own anchor: remove it", event)
            characters, levels = self._extents[node]
            self._repeated += characters
            self._require(self._level + levels <= _MAX_LEVELS, _TOO_DEEP, event)
            self._require(self._repeated <= _MAX_REPEATED_CHARACTERS, _TOO_REPEATED, event)
        else:
            self._extents[node] = self._extent(node)
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + len(", "), 1
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        characters, levels = zip((len("[]"), 0), *map(self._extents.__getitem__, children), strict=True)
        return sum(characters), max(levels) + 1

    @staticmethod
    def _require(condition: bool, problem: str, event: yaml.Event) -> None:
        if not condition:
            raise _LimitExceeded(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


class _TextLoader(_BoundedLoader):
    """Leaves scalars as text for the schema to read: YAML would make `no` false and `1e-3` a word."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_recipe(path: Path, overrides: Iterable[str] = ()) -> Recipe:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise AdaptError(
                f"{path} has over {_MAX_BYTES // 10**6} MB, which is too large for a recipe. Check the path."
            )
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise AdaptError(f"Cannot read the recipe {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise AdaptError(f"The recipe {path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error
    keys = _parse(text, path.resolve().parent, str(path))
    if not isinstance(keys, dict):
        raise AdaptError(
            f"{path} is not a recipe. A recipe needs `name`, `language`, `model.base` and `data.target`."
        )
    return _validate(keys, overrides, str(path))


def recipe_from_dict(keys: Mapping[str, Any], overrides: Iterable[str] = ()) -> Recipe:
    """Read the keys like a recipe file in the working directory. As in a file, numbers are parsed as text."""
    try:
        text = json.dumps(keys, default=_as_json)
    except (TypeError, ValueError) as error:
        raise AdaptError(f"A recipe holds only text, numbers, paths, lists and dicts: {error}.") from error
    plain = json.loads(text, parse_int=str, parse_float=str)
    return _validate(_anchored(plain, Path.cwd()), overrides, "The recipe")


def _as_json(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _validate(keys: dict[str, Any], overrides: Iterable[str], name: str) -> Recipe:
    for key, value in map(_parse_override, overrides):
        keys = _with_override(keys, key, value)
    try:
        return Recipe.model_validate(keys)
    except ValidationError as error:
        errors = error.errors()
    if len(errors) > _MAX_ERRORS:
        first = ".".join(map(str, errors[0]["loc"]))
        raise AdaptError(
            f"{name} has {len(errors):,} errors, the first at {_BRIEF.repr(first)}. Check that it is a "
            "recipe."
        )
    lines = "".join(f"\n  {line}" for line in _describe_errors(errors, keys))
    raise AdaptError(f"{name} has these errors:{lines}")


def dump_recipe(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _parse(text: str, folder: Path, name: str) -> Any:
    try:
        # Text copied from a web page has no-break spaces where YAML needs plain ones.
        spaced = re.sub(r"(?m)^[ \xa0]+|[:,-]\xa0+", lambda found: found[0].replace("\xa0", " "), text)
        return _anchored(yaml.load(spaced, _TextLoader), folder)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, _LimitExceeded):
            raise AdaptError(f"{name}{line}: {error.problem}.") from None
        raise AdaptError(
            f"{name}{line}: not valid YAML: {error.problem}. Indent with spaces, and put quotes "
            "around a value that starts with * or [, or holds a colon."
        ) from error
    except Exception as error:  # PyYAML raises many kinds of error for an invalid escape or `!!tag`.
        raise AdaptError(f"{name} is not valid YAML: {error}. Save it as plain UTF-8 text.") from error


def _anchored(value: Any, folder: Path) -> Any:
    """Attach `folder` to every string, so that a string that is a path can be resolved against it."""
    if isinstance(value, dict):
        return {key: _anchored(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    return Origin.of(value, folder) if isinstance(value, str) else value


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not (key and equals):
        raise AdaptError(f"Cannot read the override {override!r}. Write key=value, as in seed=1.")
    if len(key) > _MAX_KEY_CHARACTERS:
        raise AdaptError(f"The override {_BRIEF.repr(key)} is longer than any key. Write key=value.")
    return key, _parse(value, Path.cwd(), f"The override {key}")


def _with_override(keys: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Apply an override. A key of a stage that the recipe does not list is kept in `stage_overrides`."""
    training = keys.get("training")
    training = training if isinstance(training, dict) else {}
    listed = len(as_list(training.get("stages")))
    overrides = training.get("stage_overrides")
    overrides = dict(overrides) if isinstance(overrides, dict) else {}

    if found := _STAGE_KEY.fullmatch(key):
        section, number, stage_key = found.groups()
        # As in any list, a whole entry at the position after the last one is appended.
        is_listed = section == "stages" and int(number) < listed + (not stage_key)
        if not is_listed:
            path = key.split(".")[3:]
            overrides[number] = _with_value(overrides.get(number), path, value, key)
            return _with_value(keys, ["training", "stage_overrides"], overrides, key)
        if overrides.pop(number, None):
            keys = _with_value(keys, ["training", "stage_overrides"], overrides, key)
    elif key == "training.stages" and overrides:  # They were meant for the stages that this replaces.
        keys = _with_value(keys, ["training", "stage_overrides"], None, key)
    return _with_value(keys, key.split("."), value, key)


def _with_value(node: Any, path: Sequence[str], value: Any, key: str) -> Any:
    """Return a copy of `node` with the value at that path. `key` is the whole path, for messages."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(node, list) or (step.isdecimal() and not (isinstance(node, dict) and step in node)):
        entries = list(as_list(node))
        if not step.isdecimal() or int(step) > len(entries):
            raise AdaptError(f"{key}: `{step}` should be a list position from 0 to {len(entries)}.")
        index = int(step)
        entry = entries[index] if index < len(entries) else None
        entries[index : index + 1] = [_with_value(entry, rest, value, key)]
        return entries
    if isinstance(node, str) and key.split(".")[: -len(path) - 1] == ["evaluation", "tasks"]:
        node = {"name": node}  # A benchmark that was written as a bare name.
    if key == f"data.synthetic_chat.{'.'.join(path)}" and not isinstance(node, dict):
        node = {}  # It was written as a switch.
    if isinstance(node, str):
        if not key.startswith("data."):
            raise AdaptError(f"{key}: the key before `{step}` holds a single value. Set that key itself.")
        node = {"path": node}  # A source that was written as a bare path.
    displaced = _ALTERNATIVES.get(step, ()) if value is not None else ()
    node = {name: entry for name, entry in (node or {}).items() if name not in displaced}
    return {**node, step: _with_value(node.get(step), rest, value, key)}


def _describe_errors(errors: list[ErrorDetails], keys: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each of pydantic's errors, in terms of the YAML that the user wrote."""
    suggestions = Suggestions(keys, [error["loc"] for error in errors if error["type"] == "extra_forbidden"])
    for error in errors:
        location = error["loc"]
        key = ".".join(map(str, location))
        if error["type"] == "extra_forbidden":
            yield f"{key}: unknown key. {suggestions.instead_of(location, error['input'])}"
        elif error["type"] == "missing":
            yield f"{key}: this key is required."
        elif error["type"] == "value_error":
            yield f"{key}: {error['ctx']['error']}.".removeprefix(": ")
        elif error["type"] in ("model_type", "dict_type"):
            yield f"{key}: expected `key: value` entries, not {_BRIEF.repr(error['input'])}."
        elif error["type"] == "too_short":
            # A list whose only entry is invalid also counts as empty.
            if not error["input"]:
                yield f"{key}: needs at least one entry."
        else:
            yield f"{key}: {error['msg'].removeprefix('Input ')}, not {_BRIEF.repr(error['input'])}."
