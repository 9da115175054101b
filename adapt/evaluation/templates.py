"""Jinja templates over a row's columns. A cell is only ever a value: braces or markup in it stay text."""

from dataclasses import dataclass
from typing import Self

import jinja2
import regex
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from adapt.errors import AdaptError
from adapt.evaluation.rows import Row

_SINGLE_BRACES = regex.compile(r"\{\w+\}")
_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)


@dataclass(frozen=True)
class Template:
    key: str
    compiled: jinja2.Template
    columns: set[str]
    needed: list[str]
    """The columns that it prints whatever the row holds."""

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
        quoted = set(filter(None, map(_column_of, tree.find_all(nodes.Getitem))))
        printed = (node for part in tree.body if isinstance(part, nodes.Output) for node in part.nodes)
        columns = names - {"row"} | quoted if quoted else names
        return cls(key, compiled, columns, list(filter(None, map(_column_of, printed))))

    def fill(self, row: Row) -> str:
        for column in self.needed:
            if row.cells.get(column) == "":
                raise AdaptError(
                    f"{row.place}: `{column}` is empty. Mend the row, or print that column within {{% if %}}."
                )
        try:
            return self.compiled.render({"row": row.cells, **row.cells})
        except Exception as error:  # A template may raise whatever its expressions do.
            raise AdaptError(
                f"{row.place}: cannot fill in `{self.key}` ({error}). Mend the row or the template."
            ) from error


def _column_of(node: nodes.Node) -> str | None:
    """A column is {{ name }} or, if its name is no identifier, {{ row["its name"] }}."""
    match node:
        case (
            nodes.Name(name=name)
            | nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(name)))
        ):
            return name
    return None
