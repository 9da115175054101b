"""Write a recipe to start from, as NAME.yaml, and the schema with which editors complete it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from adapt.cli.arguments import require_utf8


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the run's name; its language is a good one")


def execute(options: Namespace) -> None:
    import shlex

    from adapt.recipe.starter import write_starter

    require_utf8(options.name, "The name")
    path = write_starter(Path(options.name))
    print(f"Wrote {path}. Fill in its `target` line, then: adapt run {shlex.quote(str(path))}")
