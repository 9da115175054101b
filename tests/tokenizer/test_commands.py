"""`adapt tokenizers`, `adapt compare` and the recipes that end at a tokenizer."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from adapt.cli import main
from adapt.tokenizer import per_language
from adapt.tokenizer.per_language import files_by_language, train_language
from adapt.tokenizer.sample import take_sample
from tests import real_tokenizers
from tests.hub_stand_in import Hub
from tests.tokenizer.samples import AWKWARD, ENGLISH, KANNADA, RECIPES, UNSEEN, invented


@pytest.fixture
def adapt(capsys):
    def adapt(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return adapt


def write(path, lines):
    content = "".join(f"{line}\n" for line in lines).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.fixture
def corpus(tmp_path):
    write(tmp_path / "corpus" / "kan_news.txt", KANNADA[:30])
    write(tmp_path / "corpus" / "kan_more_news.txt.gz", [*KANNADA[30:], *["ಝಝಝ"] * 99])
    write(tmp_path / "corpus" / "eng_prose.TXT", ENGLISH)
    return write(tmp_path / "corpus" / "kan_pages.tsv", ["not\ttext"]).parent


def test_a_tokenizer_for_each_language_and_one_for_all(adapt, corpus, tmp_path):
    out = tmp_path / "new" / "out"
    adapt("tokenizers", "--corpus", corpus, "--vocab-size", 900, "--multi-vocab-size", 1500, "--out-dir", out)
    trained = {path.name: Tokenizer.from_file(str(path)) for path in out.iterdir()}
    sizes = {name: each.get_vocab_size() for name, each in trained.items()}
    assert sizes == {"bpe_kan.json": 900, "bpe_eng.json": 900, "bpe_multi.json": 1500}
    assert trained["bpe_kan.json"].encode("ಝಝಝ").tokens == ["ಝಝಝ"]
    assert {" the", " ಮತ್ತು"} <= trained["bpe_multi.json"].get_vocab().keys()
    for each in trained.values():
        assert [each.decode(each.encode(text).ids) for text in AWKWARD] == AWKWARD


def test_one_language(adapt, corpus, tmp_path):
    adapt(
        "tokenizers",
        "--corpus",
        corpus,
        "--lang",
        "eng",
        "--min-frequency",
        50,
        "--out-dir",
        tmp_path / "out",
    )
    [path] = (tmp_path / "out").iterdir()
    assert path.name == "bpe_eng.json"
    assert Tokenizer.from_file(str(path)).get_vocab_size() < 600


def test_a_language_has_its_files_in_every_compression(tmp_path):
    paths = [tmp_path / f"kan_b.txt{suffix}" for suffix in ("", ".bz2", ".gz", ".xz", ".zst")]
    for path in paths:
        path.touch()
    assert files_by_language(tmp_path)["kan"] == paths


def test_text_beyond_the_sample_is_reported(tmp_path, monkeypatch, caplog):
    # The real limit is 100 MB.
    monkeypatch.setattr(per_language, "take_sample", lambda texts, _, seed: take_sample(texts, 100, seed))
    train_language(["rain falls"] * 30, tmp_path / "bpe_eng.json", 300, 2)
    assert "sample of 100 bytes, which skips the other 200" in caplog.text


def test_faults_in_a_corpus_folder(adapt, corpus, tmp_path):
    assert "Choose from eng, kan, multi" in adapt("tokenizers", "--corpus", corpus, "--lang", "tam", status=2)
    assert "no <lang>_*.txt" in adapt("tokenizers", "--corpus", tmp_path, status=2)
    assert "no folder" in adapt("tokenizers", "--corpus", tmp_path / "missing", status=2)
    assert "from 1 to 2000000" in adapt("tokenizers", "--corpus", corpus, "--vocab-size", 10**12, status=2)


def test_compare_measures_folders_and_files_alike(adapt, gpt2, tmp_path):
    mistral = real_tokenizers.mistral(tmp_path / "mistral")
    text, english = write(tmp_path / "kan.txt", UNSEEN), write(tmp_path / "eng.txt", ENGLISH[:20])
    names = [mistral, mistral / "tokenizer.json", mistral / "tokenizer.model", gpt2]
    *alike, bytewise = json.loads(adapt("compare", *names, "--text", text, "--english", english, "--json"))
    original = SentencePieceProcessor(model_file=str(mistral / "tokenizer.model"))
    ids = [index for sequence in original.encode(UNSEEN) for index in sequence]
    for metrics in alike:
        assert (metrics["vocab_size"], metrics["tokens"], metrics["unknown_tokens"]) == (32_000, len(ids), 0)
        assert metrics["tokens_per_word"] == len(ids) / len(" ".join(UNSEEN).split())
        assert metrics["characters_per_token"] == len("".join(UNSEEN)) / len(ids)
        assert metrics["fragment_tokens"] == sum(map(original.is_byte, ids))
        assert metrics["round_trips"]["exact"] == len(UNSEEN)
        assert metrics["cost_against_english"] == len(ids) / sum(map(len, original.encode(ENGLISH[:20])))
    assert bytewise["bytes_per_token"] == pytest.approx(1, abs=0.01)


def test_compare_shows_readable_pieces(adapt, gpt2, tmp_path):
    assert "the ▁ ಮ×3 ಳ×3" in adapt("compare", gpt2, "--show", " the ಮಳ")
    table = adapt("compare", gpt2, "--text", write(tmp_path / "kan.txt", UNSEEN))
    assert "Tokens per word" in table and "20 of 20" in table


def test_faults_in_what_is_compared(adapt, gpt2, tmp_path):
    text, other = write(tmp_path / "kan.txt", UNSEEN), write(tmp_path / "other.model", ["IQ== 0"])
    for arguments, cause in [
        ([gpt2], "--text FILE"),
        ([gpt2, "--text", text, "--english", other], "line for line"),
        ([gpt2, "--text", write(tmp_path / "empty.txt", [])], "empty.txt"),
        ([other, "--text", text], "not a SentencePiece model"),
        ([text, "--text", text], "not a tokenizer"),
        ([tmp_path, "--text", text], "holds no tokenizer.json"),
        (["missing/tokenizer.json", "--text", text], "no file at"),
    ]:
        assert cause in adapt("compare", *arguments, status=2)


def run_and_publish(recipe, tmp_path, *overrides):
    """The published files, from a process of its own, which must not have imported torch."""
    program = (
        "import sys, adapt.cli as cli; sys.exit(cli.main() or 'torch' in sys.modules and 'imported torch')"
    )
    arguments = ["run", RECIPES / recipe, f"output={tmp_path / 'run'}", "hub.repo=me/tokenizer", *overrides]
    with Hub() as hub:
        environment = os.environ | hub.environment(tmp_path / "home")
        run = subprocess.run(
            [sys.executable, "-c", program, *arguments], env=environment, capture_output=True
        )
        assert run.returncode == 0, run.stderr.decode()
        return hub.models["me/tokenizer"].files


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_add_tokens_recipe(tmp_path, gpt2, real):
    base = real_tokenizers.llama3(tmp_path / "base") if real else gpt2
    text = write(tmp_path / "kan.txt", KANNADA)
    files = run_and_publish("kannada-add-tokens.yaml", tmp_path, f"model.base={base}", f"data.target={text}")
    assert not any(name.endswith(".safetensors") for name in files)
    published = Tokenizer.from_str(files["tokenizer.json"].decode())
    [index] = published.encode(" ಮತ್ತು", add_special_tokens=False).ids
    assert published.get_added_tokens_decoder()[index].content == " ಮತ್ತು"


def test_the_garhwali_recipe(tmp_path):
    text = write(tmp_path / "mixed.txt", invented("Devanagari") + ENGLISH)
    files = run_and_publish("garhwali.yaml", tmp_path, f"data.target={text}")
    original = SentencePieceProcessor(model_proto=files["tokenizer.model"])
    assert [original.pad_id(), original.unk_id(), original.bos_id(), original.eos_id()] == [0, 1, 2, 3]
    published, line = Tokenizer.from_str(files["tokenizer.json"].decode()), "मेरो phone कख च? ब\u095cो ２ 😀"
    assert published.encode(line).ids == original.encode(line, add_bos=True)
    assert published.decode(published.encode(line).ids) == "मेरो phone कख च? बड\u093cो 2 😀"


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        ["new_tokens=900"],
        ["method=add_tokens"],
        ["method=bpe"],
        ["method=bpe", "pre_tokenizer=script", "character_coverage=0.99"],
        ["method=unigram", "normalizer=nmt_nfkc"],
    ],
    ids=" ".join,
)
def test_files_are_the_same_in_any_process(tmp_path, gpt2, keys):
    write(tmp_path / "text.txt", KANNADA + invented("Tamil") + invented("Latin"))
    recipe = write(tmp_path / "recipe.yaml", ["name: x", "language: kan", "data: {target: text.txt}"])

    def files(threads):
        command = [sys.executable, "-m", "adapt", "run", recipe, f"model.base={gpt2}", "--until", "tokenizer"]
        overrides = [f"output={tmp_path / threads}", *(f"tokenizer.{key}" for key in keys)]
        environment = os.environ | {"PYTHONHASHSEED": threads, "RAYON_NUM_THREADS": threads}
        subprocess.run([*command, *overrides], env=environment, check=True)
        return {path.name: path.read_bytes() for path in (tmp_path / threads).glob("tokenizer/tokenizer*")}

    first = files("1")
    assert "tokenizer.json" in first
    assert first == files("3")
