"""Keeps the list in step with the code. `make test-guards` shows whether the tests still catch anything."""

from tests.guards.removals import ROOT, read_removals

REMOVALS = read_removals()


def test_each_removal_has_a_name_of_its_own():
    assert len({removal.name for removal in REMOVALS}) == len(REMOVALS) > 0


def test_each_guard_stands_once_in_its_file():
    """If one has moved, give its entry the new text, and run `python -m tests.guards NAME`."""
    assert [
        each.name for each in REMOVALS if (ROOT / each.file).read_text("utf-8").count(each.old) != 1
    ] == []


def test_each_named_test_exists():
    def exists(node_id):
        file, _, function = node_id.partition("[")[0].partition("::")
        return f"\ndef {function}(" in (ROOT / file).read_text("utf-8")

    assert [each.test for each in REMOVALS if not exists(each.test)] == []
