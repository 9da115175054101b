"""What `AutoTokenizer` makes of a folder, which is not always what `tokenizer.json` says."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer, models

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer import autoload_worker
from adapt.tokenizer.folder import read_object, save, spec_path
from adapt.tokenizer.text import read_backend

# Digits, spaces and contractions are where rebuilt splitters differ.
PROBES = ("In 2024,  it's 1234567.89\n\n\tkm (approx.)", " naïve café 😀", "def f(x):\n    return x.y_z\n")


def verify(folder: Path, texts: Sequence[str]) -> None:
    """Prove that `AutoTokenizer` encodes and decodes as the folder's `tokenizer.json` does."""
    written = read_backend(spec_path(folder))
    specials = [token.content for token in written.get_added_tokens_decoder().values() if token.special]
    texts = [*texts, *PROBES, "a ".join(specials)]
    loaded = _ask_transformers(folder, texts)
    ids = [encoding.ids for encoding in written.encode_batch_fast(texts)]
    expected = zip(ids, written.decode_batch(ids, skip_special_tokens=False), strict=True)
    for text, ours, *theirs in zip(texts, expected, loaded["ids"], loaded["decoded"], strict=True):
        if list(ours) != theirs:
            model_type = read_object(folder / "config.json").get("model_type")
            raise AdaptError(
                f"transformers loads this tokenizer as {loaded['class']} (model type: {model_type}), which "
                f"treats {text[:40]!r} otherwise than tokenizer.json says. Choose a model of another type, "
                "or extend a base of this type, whose splitting is then kept."
            )


def imposed_spec(base: Path, config: Json) -> Json | None:
    """An empty tokenizer as transformers rebuilds it for the base's model type, if it insists on doing so."""
    if not (base / "config.json").is_file():
        return None
    with beside_config_of(base) as folder:
        empty = json.loads(Tokenizer(models.BPE({"a": 0}, [])).to_str())
        save(folder, empty, {key: config[key] for key in ("add_prefix_space", "legacy") if key in config})
        return _ask_transformers(folder, [])["rebuilt"]


@contextmanager
def beside_config_of(base: Path | None) -> Iterator[Path]:
    """A temporary folder with the base's `config.json`, from which transformers picks the class."""
    with TemporaryDirectory() as name:
        if base and (base / "config.json").is_file():
            shutil.copyfile(base / "config.json", Path(name, "config.json"))
        yield Path(name)


def _ask_transformers(folder: Path, texts: list[str]) -> Json:
    if "transformers" in sys.modules:
        return autoload_worker.describe(str(folder), texts)
    worker = subprocess.run(
        [sys.executable, "-P", autoload_worker.__file__, str(folder)],
        input=json.dumps(texts).encode(),
        capture_output=True,
    )
    if worker.returncode:
        reason = worker.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AdaptError(f"transformers cannot load the tokenizer ({reason}). Check the base's config files.")
    return json.loads(worker.stdout)
