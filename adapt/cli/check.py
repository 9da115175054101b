"""Check access, prepare the text, and print the plan: tokens, steps, memory and disk."""

from argparse import ArgumentParser, Namespace

from adapt.cli.run import declare_recipe


def declare(parser: ArgumentParser) -> None:
    declare_recipe(parser)
    parser.add_argument(
        "--pilot", action="store_true", help="time a few real steps, and keep nothing of them"
    )


def execute(options: Namespace) -> None:
    from adapt.pipeline.check import check
    from adapt.recipe import load_recipe

    check(load_recipe(options.recipe, options.overrides), pilot=options.pilot)
