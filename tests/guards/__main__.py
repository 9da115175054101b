"""Takes each guard out of a copy of the product, one at a time, and checks that its test then fails."""

import argparse
import gc
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import cache_from_source
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.guards.removals import ROOT, Removal, read_removals

# Imported once, and inherited by each fork: they take longer than most of the tests do.
LIBRARIES = (
    "tests.conftest",  # First, for the environment that the others read.
    "accelerate",
    "matplotlib.figure",
    "peft",
    "torch.distributed.checkpoint",
    "transformers.models.llama.modeling_llama",
)


class Outcomes:
    """A pytest plugin that notes how each test ended, and why."""

    def __init__(self) -> None:
        self.by_test: dict[str, tuple[str, str]] = {}

    def pytest_runtest_makereport(self, item, call) -> None:
        from adapt import AdaptError

        if call.excinfo:
            # A crash or a skip says nothing of the guard. A refusal is a second guard, which the test met.
            failed = call.excinfo.errisinstance((AssertionError, pytest.fail.Exception, AdaptError))
            reason = call.excinfo.exconly().partition("\n")[0][:200]
            self.by_test[item.nodeid] = "failed" if failed else "broken", reason
        elif call.when == "call":
            self.by_test[item.nodeid] = "passed", ""


def run_here(copy: Path, tests: list[str]) -> dict[str, tuple[str, str]]:
    os.chdir(copy)
    # Ahead of the editable install, in this process and in those that the tests start.
    sys.path[0] = os.environ["PYTHONPATH"] = str(copy)
    for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:
        del sys.modules[name]
    assert Path(import_module("adapt").__file__).is_relative_to(copy)
    outcomes = Outcomes()
    with (copy / "pytest.log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        pytest.main([*tests, "--tb=no", f"--basetemp={copy.parent / 'scratch'}"], plugins=[outcomes])
    return outcomes.by_test


def run(copy: Path, tests: list[str]) -> list[tuple[str, str]]:
    with ProcessPoolExecutor(1, get_context("fork")) as fork:
        found = fork.submit(run_here, copy, tests).result()
    return [found.get(test, ("broken", "pytest did not collect it")) for test in tests]


def run_without(copy: Path, removal: Removal) -> tuple[str, str]:
    path = copy / removal.file
    source = path.read_text("utf-8")
    if source.count(removal.old) != 1:
        return "broken", f"`old` is not in {removal.file} exactly once"

    def write(text: str) -> None:
        path.write_text(text, "utf-8")
        # Bytecode would outlive an edit of the same size within the same second.
        Path(cache_from_source(path)).unlink(missing_ok=True)

    write(source.replace(removal.old, removal.new))
    [(outcome, reason)] = run(copy, [removal.test])
    write(source)
    return {"failed": "caught", "passed": "missed"}.get(outcome, outcome), reason


def main() -> int:
    removals = {removal.name: removal for removal in read_removals()}
    parser = argparse.ArgumentParser(prog="python -m tests.guards", description=__doc__)
    parser.add_argument("names", nargs="*", help="from tests/guards/removals_*.yaml; by default, all")
    names = parser.parse_args().names or list(removals)
    if unknown := [name for name in names if name not in removals]:
        parser.error(f"no removal is named {', '.join(unknown)}")

    with TemporaryDirectory() as folder:
        copy, caught = Path(folder, "tree").resolve(), 0
        for part in ("adapt", "recipes", "tests"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for library in LIBRARIES:
            import_module(library)
        gc.freeze()  # Or every fork's collector would walk, and so copy, all of them.

        tests = sorted({removals[name].test for name in names})
        print(f"Checking that the {len(tests)} tests pass with every guard in place.", flush=True)
        controls = dict(zip(tests, run(copy, tests), strict=True))
        for name in names:
            outcome, reason = controls[removals[name].test]
            if outcome == "passed":
                outcome, reason = run_without(copy, removals[name])
            else:
                outcome, reason = "broken", f"with the guard in place: {reason}"
            print(f"{outcome}  {name}  {reason}", flush=True)
            caught += outcome == "caught"
    print(f"{caught} of {len(names)} caught")
    return int(caught < len(names))


if __name__ == "__main__":
    sys.exit(main())
