"""What the benchmarks share: sub-commands, and a new process for each measurement."""

import json
import multiprocessing
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


class Commands:
    """A command line in which each sub-command calls a function with its arguments as keywords."""

    def __init__(self, description):
        self.parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
        self.subparsers = self.parser.add_subparsers(required=True, metavar="COMMAND")

    def add(self, name, function, *folders):
        """Add a sub-command whose positional arguments are `folders`, and return its parser."""
        summary = function.__doc__.partition("\n")[0]
        parser = self.subparsers.add_parser(name, help=summary, description=function.__doc__)
        parser.set_defaults(function=function)
        for folder in folders:
            parser.add_argument(folder, type=lambda path: Path(path).resolve())
        return parser

    def run(self):
        arguments = vars(self.parser.parse_args())
        function = arguments.pop("function")
        function(**arguments)


def alone(function, *arguments):
    """Call the function in a new process, so that it inherits no memory or caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(function, *arguments).result()
    print(function.__name__, result, file=sys.stderr)
    return result


def cached(path, function, *arguments):
    """Return the result that is stored in `path`. If there is none, compute it in a new process first."""
    if not path.exists():
        path.write_text(json.dumps(alone(function, *arguments)))
    return json.loads(path.read_text())


def peak_resident_memory():
    """Return the peak in bytes. getrusage would report the peak inherited from the parent process."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
