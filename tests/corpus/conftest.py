import itertools
import json

import pytest

from adapt.corpus import Corpus, prepare
from adapt.recipe import Data
from tests.corpus.texts import save


@pytest.fixture
def prepared(tmp_path):
    """Prepare a corpus. A source may be given as a list of its documents."""
    numbers = itertools.count()

    def source(given):
        if not isinstance(given, list):
            return given
        lines = [json.dumps({"text": text}, ensure_ascii=False) for text in given]
        return str(save(tmp_path / f"source-{next(numbers)}.jsonl", lines))

    def run(*target, replay=None, eval=None, language="kan", seed=0, tasks=None, **keys):
        data = Data(
            target=[source(given) for given in target],
            replay=source(replay),
            eval={name: source(given) for name, given in (eval or {}).items()},
            **keys,
        )
        folder = tmp_path / f"corpus-{next(numbers)}"
        folder.mkdir()
        statistics = prepare(data, languages=language.split(), seed=seed, folder=folder, tasks=tasks)
        assert statistics == Corpus(folder).statistics()
        return Corpus(folder)

    return run
