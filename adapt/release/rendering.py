"""The templates of the card and the page, in which a value is text unless it is marked otherwise."""

import re


class Markdown(str):
    """What the card takes as it is."""


def render(name: str, **values: object) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    is_html = name.endswith(".html")
    templates = Environment(
        loader=PackageLoader("adapt.release"),
        undefined=StrictUndefined,
        autoescape=is_html,
        finalize=None if is_html else _escape_markdown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(name).render(values)


def fenced(code: str, language: str) -> Markdown:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return Markdown(f"{fence}{language}\n{code}\n{fence}")


def _escape_markdown(value: object) -> str:
    """Only a `key` of the recipe keeps its meaning."""
    if isinstance(value, Markdown):
        return value
    special = r"(`[\w.: ]+`)|[\\`*_\[\]<>|&#~$]"
    return re.sub(special, lambda match: match[1] or f"\\{match[0]}", " ".join(str(value).split()))
