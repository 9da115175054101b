"""What to write in place of an unknown key.

Whether a key is valid depends on its neighbours, as `new_tokens` does on `method`. Only the schema knows
that, so each candidate is tried in the user's own recipe.
"""

import difflib
import operator
import typing
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from adapt.recipe.schema import Recipe
from adapt.recipe.values import Inapplicable, Section, as_list

Place = tuple[int | str, ...]
"""The path to a key: the keys above it and its positions in lists."""

# For nearly every key, one of these values, its default or one of its choices has the right type.
_SAMPLE_VALUES = ("16", "true", ())


class Suggestions:
    """Suggests replacements for the keys at the `unknown` places of a recipe."""

    def __init__(self, keys: dict[str, Any], unknown: Sequence[Place]) -> None:
        for place in unknown:
            keys = _with_key(keys, place, None)
        self._keys = keys
        self._other_errors = _errors(keys)

    def instead_of(self, place: Place, value: Any) -> str:
        parents, name = place[:-1], str(place[-1]).lower()
        fields = _section_at(parents).model_fields
        valid = [key for key, field in fields.items() if self._applies((*parents, key), field)]
        nearest = difflib.get_close_matches(name, fields, n=len(fields), cutoff=0.7)

        if nearest and nearest[0] in valid:
            return f"Did you mean `{nearest[0]}`?"
        if elsewhere := self._elsewhere(parents, name, value):
            return f"Did you mean `{'.'.join(map(str, elsewhere))}`?"
        if other := next((key for key in nearest if key in valid), None):
            return f"Did you mean `{other}`?"
        return f"The keys here are {', '.join(valid)}."

    def _applies(self, place: Place, field: FieldInfo) -> bool:
        choices = (each for kind in _within(field.annotation) for each in _choices(kind))
        for value in (*_SAMPLE_VALUES, field.default, *choices):
            errors = self._new_errors(place, value)
            if any(isinstance(error.get("ctx", {}).get("error"), Inapplicable) for error in errors):
                return False
            if not errors and value is not None:
                break
        return True

    def _elsewhere(self, parents: Place, name: str, value: Any) -> Place | None:
        """Find the closest section that takes a key of this name, with this value."""
        found = [place for place in places(Recipe) if place[-1] == name and place[:-1] != parents]
        found.sort(key=lambda place: (-sum(map(operator.eq, place, parents)), len(place)))
        free = (place for place in found if _value_at(self._keys, place) is None)
        return next((place for place in free if not self._new_errors(place, value)), None)

    def _new_errors(self, place: Place, value: Any) -> list[ErrorDetails]:
        known = {(error["loc"], error["msg"]) for error in self._other_errors}
        errors = _errors(_with_key(self._keys, place, value))
        return [error for error in errors if (error["loc"], error["msg"]) not in known]


def places(section: type[Section], above: Place = ()) -> Iterator[Place]:
    """Yield the place of every key. For a list or a mapping of sections, use its first entry."""
    for name, field in section.model_fields.items():
        yield (*above, name)
        if inner := _section_in(field):
            origins = set(map(typing.get_origin, _within(field.annotation)))
            first: Place = (0,) if tuple in origins else ("0",) if dict in origins else ()
            yield from places(inner, (*above, name, *first))


def _section_at(place: Place) -> type[Section]:
    section: type[Section] = Recipe
    for step in place:
        if field := section.model_fields.get(str(step)):
            section = _section_in(field) or section
    return section


def _section_in(field: FieldInfo) -> type[Section] | None:
    kinds = (kind for kind in _within(field.annotation) if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, Section)), None)


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _within(argument)


def _choices(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()


def _errors(keys: dict[str, Any]) -> list[ErrorDetails]:
    try:
        Recipe.model_validate(keys)
    except ValidationError as error:
        return error.errors()
    return []


def _value_at(node: Any, place: Place) -> Any:
    for step in place:
        node = _entries(node, step).get(step)
    return node


def _with_key(node: Any, place: Place, value: Any) -> Any:
    """Return a copy of `node` with the value at that place. A value of None removes the key."""
    step, *rest = place
    entries = _entries(node, step)
    entries[step] = _with_key(entries.get(step), tuple(rest), value) if rest else value
    if entries[step] is None:
        del entries[step]
    return list(entries.values()) if isinstance(step, int) else entries


def _entries(node: Any, step: int | str) -> dict[Any, Any]:
    """Return the entries of `node`. A single entry counts as a list of one, and a bare path as a source."""
    if isinstance(step, int):
        return dict(enumerate(as_list(node)))
    return dict(node) if isinstance(node, dict) else {"path": node} if node else {}
