"""Run a recipe, skipping the steps that are up to date."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from adapt.pipeline import STEPS


def declare_recipe(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, metavar="RECIPE", help="a YAML file")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="as in tokenizer.new_tokens=8000"
    )


def declare(parser: ArgumentParser) -> None:
    declare_recipe(parser)
    parser.add_argument(
        "--until", choices=STEPS, default=STEPS[-1], metavar="STEP", help="the last step to run: %(choices)s"
    )
    parser.add_argument("--restart", action="store_true", help="move earlier training aside and train anew")


def execute(options: Namespace) -> None:
    from adapt.pipeline.run import run
    from adapt.recipe import load_recipe

    run(load_recipe(options.recipe, options.overrides), until=options.until, restart=options.restart)
