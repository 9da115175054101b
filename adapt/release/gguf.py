"""GGUF export with llama.cpp's converter, and a check that llama.cpp gives the model's token ids.

A GGUF file does not hold its pre-tokenizer, only the name of one that is built into llama.cpp. With the wrong
one the model still runs, but on tokens that it was not trained on. So every conversion is followed by
`llama-tokenize` on text from the corpus. The export is refused if a single id differs, unless the
pre-tokenizer needs a stand-in (`stand_in.py`), where a few may. `gguf_weights.py` checks the weights.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Regex, normalizers, pre_tokenizers

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json
from adapt.release.llama_cpp import LlamaCpp
from adapt.release.modelfile import stop_tokens, usable_chat_template
from adapt.release.stand_in import MAX_CHANGED, StandIn, changed_share
from adapt.tokenizer import BYTE_TOKEN, CONFIG, PROBES, SENTENCEPIECE, TextTokenizer, llama_cpp_pre_tokenizers
from adapt.tokenizer import load as load_tokenizer

# Ollama before 0.30 runs these in an engine of its own, which has a fixed pre-tokenizer for each family.
_OLLAMA_ENGINE_FAMILIES = (
    *("deepseek", "gemma3", "gemma4", "glm", "gpt_oss", "laguna", "lfm2", "llama4", "ministral3", "mistral3"),
    *("nemotron_h", "olmo3", "qwen3"),
)

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
# The regexes by which the common bases pre-tokenize, in the order applied, under llama.cpp's names.
_BASE_PRE_TOKENIZERS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "qwen2": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "tekken": [rf"{_CASED_WORD}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"],
    "gpt-4o": [rf"{_CASED_WORD}{_CONTRACTION}?|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"],
}
# Texts on which the built-in pre-tokenizers disagree, so that the choice does not depend on the corpus.
_DISTINGUISHING_TEXTS = (*PROBES, "camelCase WE'LL", "a.\n/b", "ಮಳೆಗಾಲ", "x 1 22", "end.\n\n", "東京a")


def report_token_changes(model: Path, texts: Sequence[str], summary: Json) -> None:
    """Log the share of tokens that will differ in a GGUF export. This does not need llama.cpp."""
    if not _needs_stand_in(summary):
        return
    ours, sample = load_tokenizer(model), ["\n".join(texts)]
    theirs = TextTokenizer.from_spec(_stand_in(ours).spec)
    changed = changed_share(ours, ours.encode(sample)[0], theirs.encode(sample)[0])
    cost = f"As GGUF, {changed:.1%} of the tokens of held-out text will be split differently"
    if changed > MAX_CHANGED:
        log.warning("%s, too many to export. If you want GGUF, set `tokenizer.splitter: llama.cpp`.", cost)
    else:
        log.info("%s.", cost)


def check_tokenizer(tools: LlamaCpp, model: Path, texts: Sequence[str], summary: Json) -> None:
    """Refuse a tokenizer that llama.cpp cannot reproduce, before any weights are converted.

    `texts` come from the corpus. `summary` is the tokenizer step's, and decides the advice in an error.
    """
    tokenizer = load_tokenizer(model)
    # What is not byte-level is converted as SentencePiece, which needs an unknown token.
    lacks_unknown = not tokenizer.spelling.byte_level and tokenizer.unknown_id is None
    # llama.cpp may agree with a unigram on a sample by luck, and would still tokenize other text wrongly.
    if summary["method"] == "unigram" or lacks_unknown:
        raise AdaptError(f"llama.cpp cannot reproduce this tokenizer.\n{_remedy(tokenizer, summary)}")
    if _normalizes_to_nfc(tokenizer):
        log.warning("The tokenizer normalises text to NFC, and llama.cpp does not. Give it text in NFC.")
    with TemporaryDirectory() as folder:
        file = Path(folder, "vocabulary.gguf")
        _convert(tools, model, tokenizer, texts, summary, file, "--vocab-only")
        _compare_ids(tools, file, tokenizer, texts, summary)


def write_gguf(tools: LlamaCpp, model: Path, texts: Sequence[str], summary: Json, file: Path) -> str:
    """Convert the model in its own precision, and check the file as `check_tokenizer` does.

    Return llama.cpp's name for the pre-tokenizer.
    """
    tokenizer = load_tokenizer(model)
    name = _convert(tools, model, tokenizer, texts, summary, file, f"--model-name={file.stem}")
    count, changed = _compare_ids(tools, file, tokenizer, texts, summary)
    log.info("llama.cpp matches %s of %s token ids on corpus text.", f"{count - changed:,}", f"{count:,}")
    return name


def needs_recent_ollama(model: Path, pre_tokenizer: str, summary: Json) -> bool:
    """Return whether Ollama before 0.30 would tokenize text differently from llama.cpp."""
    model_type = read_json(model / "config.json")["model_type"]
    if not model_type.startswith(_OLLAMA_ENGINE_FAMILIES):
        return pre_tokenizer == "qwen35"  # Its copy of llama.cpp lacks that one.
    splits_like_base = summary["method"] == "keep" or summary.get("splitter") == "base"
    # That engine also has its own SentencePiece, whose ids this export cannot check.
    return not (splits_like_base and load_tokenizer(model).spelling.byte_level)


def _stand_in(tokenizer: TextTokenizer) -> StandIn:
    return StandIn.of(tokenizer, pre_tokenizer_name(tokenizer, []))


def _needs_stand_in(summary: Json) -> bool:
    return summary.get("splitter") == "script"


def pre_tokenizer_name(tokenizer: TextTokenizer, texts: Sequence[str]) -> str:
    """Return the name of llama.cpp's pre-tokenizer that agrees best with this byte-level tokenizer."""
    ours = tokenizer.backend.pre_tokenizer
    expected = {text: ours.pre_tokenize_str(text) for text in (*_DISTINGUISHING_TEXTS, *texts)}
    agreement = {
        name: sum(candidate.pre_tokenize_str(text) == words for text, words in expected.items())
        for name, candidate in _built_in_pre_tokenizers().items()
    }
    return max(agreement, key=lambda name: agreement[name])


def _built_in_pre_tokenizers() -> dict[str, pre_tokenizers.PreTokenizer]:
    """Return the common bases' pre-tokenizers, then those that `splitter: llama.cpp` chooses from."""
    built_in: dict[str, pre_tokenizers.PreTokenizer] = {}
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    for name, patterns in _BASE_PRE_TOKENIZERS.items():
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
        built_in[name] = pre_tokenizers.Sequence([*splits, to_bytes])
    for ours in llama_cpp_pre_tokenizers():
        # `tokenizers` reads a pre-tokenizer's JSON only as part of a whole tokenizer's.
        empty = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "pre_tokenizer": ours.component}
        built_in[ours.name] = TextTokenizer.from_spec(empty).backend.pre_tokenizer
    return built_in


def _convert(
    tools: LlamaCpp,
    model: Path,
    tokenizer: TextTokenizer,
    texts: Sequence[str],
    summary: Json,
    file: Path,
    option: str,
) -> str:
    """Run the converter, and return llama.cpp's name for the pre-tokenizer."""
    with TemporaryDirectory() as temporary:
        # The converter takes metadata from the folder's name, which therefore must not be a random one.
        folder = Path(temporary, file.stem)
        _write_converter_input(model, tokenizer, folder)
        if _needs_stand_in(summary):
            stand_in = _stand_in(tokenizer)
            name, spec = stand_in.name, read_json(model / "tokenizer.json")
            spec["model"]["merges"] = stand_in.spec["model"]["merges"]
            write_json(folder / "tokenizer.json", spec)  # This replaces the link, not the file behind it.
        else:
            name = pre_tokenizer_name(tokenizer, texts) if tokenizer.spelling.byte_level else "default"
        tools.convert(folder, name, file, option)
    return name


def _write_converter_input(model: Path, tokenizer: TextTokenizer, folder: Path) -> None:
    """Link the model's files into `folder`, and state there what the converter would otherwise guess."""
    folder.mkdir()
    config, left_out = read_json(model / CONFIG), [CONFIG, SENTENCEPIECE]
    if not usable_chat_template(model):  # llama.cpp and Ollama would start a chat with any file that has one.
        config.pop("chat_template", None)
        left_out += ["chat_template.jinja", "chat_template.json", "additional_chat_templates"]
    for path in model.iterdir():
        if path.name not in left_out:
            (folder / path.name).symlink_to(path.resolve())
    is_special = tokenizer.backend.encode("a").special_tokens_mask
    first_id = tokenizer.encode(["a"])[0][0]
    stated = {
        # llama.cpp stops at one EOS, and at some tokens that it knows by name.
        "eos_token": stop_tokens(model, tokenizer)[0],
        "add_bos_token": bool(is_special[0]),
        "add_eos_token": bool(is_special[-1]),
        "add_prefix_space": tokenizer.bytes_of(first_id).startswith(b" "),
    }
    write_json(folder / CONFIG, config | stated)
    if not tokenizer.spelling.byte_level:
        (folder / SENTENCEPIECE).write_bytes(_as_sentencepiece(tokenizer))


def _as_sentencepiece(tokenizer: TextTokenizer) -> bytes:
    """Return a `.model` file. Without one, the converter loses the order of a SentencePiece BPE's merges."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

    bpe: Json = json.loads(tokenizer.backend.to_str())["model"]
    merges = bpe.get("merges", [])
    ranks: dict[str, int] = {}
    for rank, (left, right) in enumerate(merges):
        ranks.setdefault(left + right, rank)  # Several merges may give one token. The earliest counts.
    types = ModelProto.SentencePiece

    def piece_type(token: str, index: int) -> int:
        if index == tokenizer.unknown_id:
            return types.UNKNOWN
        if index in tokenizer.added:
            return types.CONTROL if tokenizer.added[index].special else types.USER_DEFINED
        return types.BYTE if BYTE_TOKEN.fullmatch(token) else types.NORMAL

    trainer = TrainerSpec(model_type=TrainerSpec.BPE, byte_fallback=bpe["byte_fallback"])
    model = ModelProto(trainer_spec=trainer)
    for token, index in sorted(tokenizer.ids.items(), key=lambda entry: entry[1]):
        # SentencePiece makes the merge with the highest score first.
        model.pieces.add(piece=token, score=-ranks.get(token, len(merges)), type=piece_type(token, index))
    return model.SerializeToString()


def _compare_ids(
    tools: LlamaCpp, file: Path, tokenizer: TextTokenizer, texts: Sequence[str], summary: Json
) -> tuple[int, int]:
    """Refuse a file on which `llama-tokenize` differs. Return the numbers of compared and changed ids."""
    text = "\n".join([*texts, *PROBES])
    if _normalizes_to_nfc(tokenizer):  # llama.cpp does not, and `check_tokenizer` has warned of that.
        text = tokenizer.normalize(text)
    ours, theirs = tokenizer.backend.encode(text), tools.tokenize(file, text)
    if theirs == ours.ids:
        return len(ours), 0
    if _needs_stand_in(summary):
        share = changed_share(tokenizer, ours.ids, theirs)
        if share <= MAX_CHANGED:
            return len(ours), round(share * len(ours))
    tokens = zip(ours.ids, theirs, ours.offsets, strict=False)
    start = next((offsets[0] for our_id, their_id, offsets in tokens if our_id != their_id), 0)
    raise AdaptError(
        f"llama.cpp would split corpus text into {len(theirs):,} tokens where the model expects "
        f"{len(ours):,}, differing first at {text[start : start + 30]!r}. The model would work badly, so "
        f"it is not exported.\n{_remedy(tokenizer, summary)}"
    )


def _normalizes_to_nfc(tokenizer: TextTokenizer) -> bool:
    return isinstance(tokenizer.backend.normalizer, normalizers.NFC)


def _remedy(tokenizer: TextTokenizer, summary: Json) -> str:
    """Return advice on the recipe change that is most likely to give a tokenizer that llama.cpp supports."""
    method = summary["method"]
    if method in ("bpe", "unigram"):
        return (
            "llama.cpp rarely supports a new tokenizer, so export this model without --gguf. For GGUF, "
            "start a run with a `model.base`, no `model.scratch`, and "
            "`tokenizer: {method: extend, splitter: llama.cpp}`."
        )
    if method == "add_tokens" and not tokenizer.spelling.byte_level:
        change = "`tokenizer.method: extend`"  # `splitter: llama.cpp` is for byte-level bases only.
    elif method in ("keep", "add_tokens"):
        change = "`tokenizer.method: extend` with `tokenizer.splitter: llama.cpp`"
    elif summary["splitter"] == "script" or summary["as_added_tokens"]:
        change = "`tokenizer.splitter: llama.cpp`"
    elif summary["splitter"] != "base":
        change = "`tokenizer.splitter: base`, or first try a later llama.cpp"
    else:
        change = "another `model.base`, or first try a later llama.cpp"
    return f"For GGUF, run the recipe again with --restart and {change}."
