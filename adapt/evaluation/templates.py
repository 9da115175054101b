"""Jinja templates over a row's columns. A cell is only ever a value: braces or markup in it stay text."""

from dataclasses import dataclass
from typing import Self

import jinja2
import regex
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from adapt.errors import AdaptError
from adapt.evaluation.rows import Row

# For columns whose names are no identifiers: {{ row["first choice"] }}.
_ROW = "row"
_SINGLE_BRACES = regex.compile(r"\{\w+\}")
_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)


@dataclass(frozen=True)
class Template:
    key: str
    compiled: jinja2.Template
    columns: set[str]

    @classmethod
    def parse(cls, key: str, source: str) -> Self:
        try:
            tree = _JINJA.parse(source)
            names, compiled = meta.find_undeclared_variables(tree), _JINJA.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise AdaptError(
                f"`{key}` is not a valid template ({error.message}). Write a column as {{{{ name }}}}, "
                'or as {{ row["its name"] }}.'
            ) from error
        if stray := _SINGLE_BRACES.search("".join(each.data for each in tree.find_all(nodes.TemplateData))):
            raise AdaptError(f"`{key}` holds {stray[0]}. A column needs double braces: {{{stray[0]}}}.")
        quoted = {
            item.arg.value
            for item in tree.find_all(nodes.Getitem)
            if item.node == nodes.Name(_ROW, "load") and isinstance(item.arg, nodes.Const)
        }
        return cls(key, compiled, names - {_ROW} | quoted if quoted else names)

    def fill(self, row: Row) -> str:
        if self.columns and all(row.cells.get(column) == "" for column in self.columns):
            raise AdaptError(f"{row.place}: `{min(self.columns)}` is empty. Mend or remove the row.")
        try:
            return self.compiled.render({_ROW: row.cells, **row.cells})
        except Exception as error:  # A template may raise whatever its expressions do.
            raise AdaptError(
                f"{row.place}: cannot fill in `{self.key}` ({error}). Mend the row or the template."
            ) from error
