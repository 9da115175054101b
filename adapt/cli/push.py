"""Publish a finished run on the Hugging Face Hub."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="hub.key=value", help="as in hub.repo=me/my-model"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="write the card, list the files, and send nothing"
    )


def execute(options: Namespace) -> None:
    from adapt.pipeline.publishing import push

    push(options.run, options.overrides, dry_run=options.dry_run)
