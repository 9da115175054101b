"""Real tokenizers as their Hub repositories hold them, converted from their makers' PyPI packages.

Each function fills a folder with `tokenizer.json` and `tokenizer_config.json`, and returns it.
"""

import getpass
import shutil
import tempfile
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import xxhash
from filelock import FileLock
from tokenizers import Tokenizer, decoders, normalizers, processors
from tokenizers.models import BPE

from adapt.files import atomic_folder, write_json


def _cached(convert: Callable[[Path], None]) -> Callable[[Path], Path]:
    """A conversion takes seconds, so test processes share its result until the code or its source changes."""

    @wraps(convert)
    def save(folder: Path) -> Path:
        sources = " ".join(map(version, ("llama-models", "mistral-common", "tokenizers", "transformers")))
        key = xxhash.xxh3_64_hexdigest(Path(__file__).read_bytes() + sources.encode())
        cache = Path(tempfile.gettempdir(), f"adapt-tests-{getpass.getuser()}", f"{convert.__name__}-{key}")
        cache.parent.mkdir(exist_ok=True)
        with FileLock(f"{cache}.lock"):
            if not cache.exists():
                with atomic_folder(cache) as draft:
                    convert(draft)
        return shutil.copytree(cache, folder, dirs_exist_ok=True)

    return save


def save_with_config(tokenizer: Tokenizer, folder: Path, **config: object) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    added = {index: token.__getstate__() for index, token in tokenizer.get_added_tokens_decoder().items()}
    write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": added, **config})
    return folder


def start_with(tokenizer: Tokenizer, bos: str) -> processors.TemplateProcessing:
    return processors.TemplateProcessing(
        single=f"{bos} $A", pair=f"{bos} $A {bos}:1 $B:1", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )


def _save_tiktoken(folder: Path, name: str, pattern: str, specials: list[str], **config: object) -> None:
    from transformers.convert_slow_tokenizer import TikTokenConverter

    ranks = str(files("llama_models") / name / "tokenizer.model")
    tokenizer = TikTokenConverter(ranks, pattern, extra_special_tokens=specials).converted()
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), start_with(tokenizer, specials[0])]
    )
    save_with_config(
        tokenizer,
        folder,
        bos_token=specials[0],
        eos_token=specials[1],
        model_input_names=["input_ids", "attention_mask"],
        tokenizer_class="PreTrainedTokenizerFast",
        **config,
    )


@_cached
def llama3(folder: Path) -> None:
    """Llama-3.2-1B's: 128,000 entries, then 256 special tokens."""
    from llama_models.llama3.tokenizer import Tokenizer as Original

    reserved = [f"reserved_special_token_{index}" for index in range(248)]
    names = ["begin_of_text", "end_of_text", *reserved[:2], "finetune_right_pad_id", reserved[2]]
    names += ["start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", *reserved[3:]]
    specials = [f"<|{name}|>" for name in names]
    _save_tiktoken(
        folder,
        "llama3",
        Original.pat_str,
        specials,
        clean_up_tokenization_spaces=True,
        model_max_length=131072,
    )


@_cached
def llama4(folder: Path) -> None:
    from llama_models.llama4.tokenizer import Tokenizer as Original

    specials = list(Original.get_instance().special_tokens)
    _save_tiktoken(folder, "llama4", Original.O200K_PATTERN, specials, pad_token="<|finetune_right_pad|>")


@_cached
def tekken(folder: Path) -> None:
    """Mistral NeMo's: 1,000 special tokens, then byte-level BPE."""
    from transformers.integrations.mistral.tokenizer import MistralConverter

    tokenizer = MistralConverter(str(files("mistral_common") / "data" / "tekken_240718.json")).converted()
    tokenizer.post_processor = start_with(tokenizer, "<s>")
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    save_with_config(tokenizer, folder, tokenizer_class="PreTrainedTokenizerFast", **roles)


@_cached
def mistral(folder: Path) -> None:
    """Mistral-7B-v0.1's, laid out as Llama 2's is: SentencePiece BPE with byte fallback."""
    from sentencepiece import SentencePieceProcessor
    from transformers.tokenization_utils_base import generate_merges

    model = folder / "tokenizer.model"
    model.write_bytes((files("mistral_common") / "data" / "tokenizer.model.v1").read_bytes())
    original = SentencePieceProcessor(model_file=str(model))
    vocab = {original.id_to_piece(index): index for index in range(len(original))}
    scores = {piece: original.get_score(index) for piece, index in vocab.items()}
    merges = generate_merges(vocab, scores)
    tokenizer = Tokenizer(BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    tokenizer.post_processor = start_with(tokenizer, "<s>")
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    flags = {"add_bos_token": True, "add_eos_token": False, "legacy": True}
    save_with_config(tokenizer, folder, tokenizer_class="LlamaTokenizer", **roles, **flags)
