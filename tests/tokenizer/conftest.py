import pytest

from tests.tokenizer import samples


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return samples.gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture
def build(tmp_path):
    """`samples.build`, into a new folder each time."""
    folders = (tmp_path / f"built-{index}" for index in range(100))
    return lambda *arguments, **keys: samples.build(next(folders), *arguments, **keys)
