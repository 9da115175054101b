"""The checks that a saved tokenizer must pass before a model is trained with it.

The main one is that `AutoTokenizer` gives the ids that `tokenizer.json` gives. It may not: for some model
types, transformers rebuilds the pre-tokenizer from its own code and ignores the file's. A model would then
be trained on one segmentation and used with another, without any error.
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer import verify_worker
from adapt.tokenizer.folder import TextTokenizer, read_backend, spec_path

# Loads a folder with `AutoTokenizer` and encodes texts. See `verify_worker` for the answer.
Autoload = Callable[[Path, list[str]], Json]

# Digits, spaces and contractions are where pre-tokenizers differ.
PROBES = ("In 2024,  it's 1234567.89\n\n\tkm (approx.)", " naïve café 😀", "def f(x):\n    return x.y_z\n")


def verify(folder: Path, texts: Sequence[str]) -> None:
    """Require that `AutoTokenizer` encodes and decodes as the folder's `tokenizer.json` does."""
    with autoloader() as autoload:
        written = read_backend(spec_path(folder))
        added_tokens = [token.content for token in written.get_added_tokens_decoder().values()]
        texts = with_probes(texts, added_tokens)
        require_agreement(written, texts, autoload(folder, texts))


def with_probes(texts: Sequence[str], added_tokens: list[str]) -> list[str]:
    """Add what a corpus may lack: the probes, and one text that holds every added token."""
    return [*texts, *PROBES, "a ".join(added_tokens)]


def require_agreement(written: Tokenizer, texts: list[str], autoloaded: Json) -> None:
    """Require that `written` gives the ids and the decoded texts that `AutoTokenizer` gave."""
    # `AutoTokenizer` reads the name of a special token as that token, so here `written` must too.
    previous = written.encode_special_tokens
    written.encode_special_tokens = False
    ids = [encoding.ids for encoding in written.encode_batch_fast(texts)]
    written.encode_special_tokens = previous

    ours = zip(ids, written.decode_batch(ids, skip_special_tokens=False), strict=True)
    theirs = zip(autoloaded["ids"], autoloaded["decoded"], strict=True)
    for text, expected, found in zip(texts, ours, theirs, strict=True):
        if found != expected:
            raise AdaptError(
                "With this model's config.json, transformers loads the tokenizer as "
                f"{autoloaded['class']}, which treats {text[:40]!r} differently from tokenizer.json. "
                "Choose another model type, or extend a base of this type."
            )


def require_base_preserved(base: TextTokenizer, result: TextTokenizer, metrics: Json) -> None:
    """Require that an extended tokenizer keeps every id of its base, and loses no more texts than it does."""
    moved = sum(result.ids.get(token) != index for token, index in base.ids.items())
    lost = metrics["result"]["round_trips"]["lost"] - metrics["base"]["round_trips"]["lost"]
    if moved or lost > 0:
        raise AdaptError(
            f"Extending this base moves {moved:,} of its ids and corrupts {max(lost, 0):,} held-out texts. "
            "Train a new tokenizer with `tokenizer.method: bpe`, or choose another base."
        )


@contextmanager
def autoloader() -> Iterator[Autoload]:
    """Give access to `AutoTokenizer` without importing torch into this process.

    transformers starts up in a worker process while this one continues, unless it is imported here already.
    """
    if "transformers" in sys.modules:
        yield lambda folder, texts: _require_loaded(verify_worker.load_and_encode(str(folder), texts))
        return

    # `-P` keeps this package's folder off the worker's path, where its modules could shadow a library's.
    command = [sys.executable, "-P", verify_worker.__file__]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as worker:

        def autoload(folder: Path, texts: list[str]) -> Json:
            assert worker.stdin and worker.stdout
            print(json.dumps([str(folder), texts]), file=worker.stdin, flush=True)
            if answer := worker.stdout.readline():
                return _require_loaded(json.loads(answer))
            raise RuntimeError(f"{' '.join(command)} ended with status {worker.wait()}")

        try:
            yield autoload
        finally:
            worker.kill()


def _require_loaded(answer: Json) -> Json:
    if "error" in answer:
        raise AdaptError(
            f"transformers cannot load the tokenizer. Check the base's configs. {answer['error']}"
        )
    return answer


@contextmanager
def beside_config_of(base: Path | None) -> Iterator[Path]:
    """Make a temporary folder with the base's `config.json`, from which transformers picks the class."""
    with TemporaryDirectory() as name:
        if base and (base / "config.json").is_file():
            shutil.copyfile(base / "config.json", Path(name, "config.json"))
        yield Path(name)
