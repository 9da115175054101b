"""What `AutoTokenizer` makes of a folder, which is not always what `tokenizer.json` says."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer, models

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer import autoload_worker
from adapt.tokenizer.folder import read_object, save, spec_path
from adapt.tokenizer.text import read_backend

# Has `AutoTokenizer` load a folder and encode texts. See `autoload_worker.describe` for the answer.
Autoload = Callable[[Path, list[str]], Json]

# Digits, spaces and contractions are where splitters differ.
PROBES = ("In 2024,  it's 1234567.89\n\n\tkm (approx.)", " naïve café 😀", "def f(x):\n    return x.y_z\n")


@contextmanager
def autoloader() -> Iterator[Autoload]:
    """Unless transformers is imported already, it starts up in another process while this one works on."""
    if "transformers" in sys.modules:
        yield lambda folder, texts: _checked(autoload_worker.describe(str(folder), texts))
        return
    command = [sys.executable, "-P", autoload_worker.__file__]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as worker:

        def autoload(folder: Path, texts: list[str]) -> Json:
            assert worker.stdin and worker.stdout
            print(json.dumps([str(folder), texts]), file=worker.stdin, flush=True)
            if answer := worker.stdout.readline():
                return _checked(json.loads(answer))
            raise RuntimeError(f"{' '.join(command)} ended with status {worker.wait()}")

        try:
            yield autoload
        finally:
            worker.kill()


def _checked(answer: Json) -> Json:
    if "error" in answer:
        raise AdaptError(
            f"transformers cannot load the tokenizer. Check the base's configs. {answer['error']}"
        )
    return answer


def verify(folder: Path, texts: Sequence[str]) -> None:
    """Prove that `AutoTokenizer` encodes and decodes as the folder's `tokenizer.json` does."""
    with autoloader() as autoload:
        written = read_backend(spec_path(folder))
        texts = with_probes(texts, [token.content for token in written.get_added_tokens_decoder().values()])
        require_agreement(written, texts, autoload(folder, texts))


def with_probes(texts: Sequence[str], added_tokens: list[str]) -> list[str]:
    return [*texts, *PROBES, "a ".join(added_tokens)]


def require_agreement(written: Tokenizer, texts: list[str], loaded: Json) -> None:
    as_text, written.encode_special_tokens = written.encode_special_tokens, False
    ids = [encoding.ids for encoding in written.encode_batch_fast(texts)]
    written.encode_special_tokens = as_text
    ours = zip(ids, written.decode_batch(ids, skip_special_tokens=False), strict=True)
    theirs = zip(loaded["ids"], loaded["decoded"], strict=True)
    for text, expected, found in zip(texts, ours, theirs, strict=True):
        if found != expected:
            raise AdaptError(
                f"Beside this model's config.json, transformers loads the tokenizer as {loaded['class']}, "
                f"which treats {text[:40]!r} otherwise than tokenizer.json says. Choose another model type, "
                "or extend a base of this type."
            )


def imposed_spec(base: Path, config: Json, autoload: Autoload) -> Json | None:
    """An empty tokenizer as transformers rebuilds it for the base's model type, if it insists on doing so."""
    if not read_object(base / "config.json"):
        return None
    with beside_config_of(base) as folder:
        empty = json.loads(Tokenizer(models.BPE({"a": 0}, [])).to_str())
        save(folder, empty, {key: config[key] for key in ("add_prefix_space", "legacy") if key in config})
        return autoload(folder, [])["rebuilt"]


@contextmanager
def beside_config_of(base: Path | None) -> Iterator[Path]:
    """A temporary folder with the base's `config.json`, from which transformers picks the class."""
    with TemporaryDirectory() as name:
        if base and (base / "config.json").is_file():
            shutil.copyfile(base / "config.json", Path(name, "config.json"))
        yield Path(name)
