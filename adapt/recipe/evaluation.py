"""The recipe's `evaluation` section."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from adapt.recipe.data import Source
from adapt.recipe.values import Count, Section, Size, Text, as_list

_TRAINING_KEYS = {"weight", "limit"}


class Task(Section):
    name: Text
    type: Literal["multiple_choice", "classification", "translation"]
    data: Source
    """A table with a row for each example. A Hub dataset's `split` is `test` unless given."""
    prompt: Text
    """A Jinja template over the row's columns."""
    choices: dict[Text, Text] | tuple[Text, ...] | Text | None = None
    """Templates, by the answer that each stands for or in a list; or the column that holds such a list."""
    answer: Text | None = None
    """The column with the right answer, or with the reference translation."""
    references: Source | None = None
    """In place of `answer`, when `data` is plain text: its translation, line for line."""
    shots: Annotated[int, Field(ge=0)] = 0
    """Solved examples before each prompt. They are not scored."""
    examples: Count | None = None
    """Score a random sample of this many."""

    @field_validator("data", mode="before")
    @classmethod
    def _test_split(cls, value: Any) -> Any:
        return {"split": "test", **value} if isinstance(value, dict) and "dataset" in value else value

    @field_validator("choices", mode="before")
    @classmethod
    def _choices_are_text(cls, value: Any) -> Any:
        """Said here, since pydantic would complain once for each form that `choices` takes."""
        if isinstance(value, dict):
            value = {str(answer): choice for answer, choice in value.items()}
        if isinstance(value, dict | list | tuple):
            choices = value.values() if isinstance(value, dict) else value
            if len(choices) < 2 or not all(choice and isinstance(choice, str) for choice in choices):
                raise ValueError('expected two or more texts, as in ["{{ choice1 }}", "{{ choice2 }}"]')
        return value

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        if self.type == "translation":
            if self.choices is not None:
                raise ValueError("a translation has no `choices`: remove them")
            if (self.answer is None) == (self.references is None):
                raise ValueError("give either `answer`, a column, or `references`, a parallel text file")
        elif self.references is not None:
            raise ValueError("only a translation has `references`: name the column in `answer`")
        elif self.answer is None:
            raise ValueError("`answer` is required: name the column with the right answer")
        elif self.type == "multiple_choice" and self.choices is None:
            raise ValueError('`choices` is required, as in ["{{ choice1 }}", "{{ choice2 }}"]')
        for source in filter(None, (self.data, self.references)):
            if idle := sorted(source.model_fields_set & _TRAINING_KEYS):
                raise ValueError(f"`{idle[0]}` does not apply to a task's data: `examples` takes a sample")
        if self.data.column and not self.references:
            raise ValueError("`column` does not apply to a task's data: the templates name the columns")
        return self


class Evaluation(Section):
    held_out_limit: Size = 100_000
    """How much of each held-out split the models score. `data.eval` sets are scored whole."""
    samples: Annotated[int, Field(ge=0)] = 8
    """How many held-out texts each model continues. With 0, generation is not measured."""
    tasks: Annotated[tuple[Task, ...], BeforeValidator(as_list)] = ()

    @field_validator("tasks")
    @classmethod
    def _names_differ(cls, tasks: tuple[Task, ...]) -> tuple[Task, ...]:
        for name, count in Counter(task.name for task in tasks).items():
            if count > 1:
                raise ValueError(f"{count} tasks are named {name!r}: give each its own `name`")
        return tasks
