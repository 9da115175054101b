"""llama.cpp's own converter and programs, on toy models with real tokenizers."""

import hashlib
import json
import re
import sys
import tarfile

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from adapt import tokenizer
from adapt.errors import AdaptError
from adapt.release import gguf_weights
from adapt.release import llama_cpp as llama_cpp_module
from adapt.release.agreement import Reference
from adapt.release.gguf import check_tokenizer, pre_tokenizer_name
from adapt.release.llama_cpp import LlamaCpp, fetch_converter
from adapt.release.stand_in import StandIn, changed_share
from tests import real_tokenizers
from tests.model.families import published_model
from tests.projects import Project, adapt, finish, start
from tests.tiny_models import SAMPLES, save_base, tiny_model

UNSEEN = (SAMPLES / "kannada" / "science.txt").read_text().splitlines()[0]
ONE_STEP = ("training.stages=[{train: new_rows, tokens: 160}]", "--until", "training")


@pytest.fixture
def llama_cpp(program):
    def call(name, model, *arguments):
        return finish(start(program(name), "-m", model, *arguments, errors="replace"))[0]

    program("llama-tokenize")
    return call


@pytest.fixture
def disagreeing(tmp_path):
    """Stand-ins for llama.cpp: a converter that does nothing, and a tokenizer that gives one wrong id."""
    tools = LlamaCpp(tmp_path / "convert_hf_to_gguf.py", tmp_path)
    tools.converter.write_text("class ModelBase: pass\ndef main(): pass\n")
    for name in ("llama-tokenize", "llama-perplexity"):
        (tmp_path / name).write_text("#!/bin/sh\necho '[0]'\n")
        (tmp_path / name).chmod(0o755)
    return tools


def project_on(save_tokenizer, folder, family="llama", **settings):
    base = save_tokenizer(folder / "base")
    vocabulary = tokenizer.load(base)
    tiny_model(family, rows=vocabulary.size, **vocabulary.special_ids, **settings).save_pretrained(base)
    return Project.create(folder, base)


def export_gguf(project):
    destination = project.output.parent / "exported"
    return adapt("export", project.output, "--to", destination, "--gguf"), destination / "tiny.gguf"


def assert_same_ids(llama_cpp, file, project, text):
    ids = json.loads(llama_cpp("llama-tokenize", file, "--ids", "--prompt", text))
    assert ids == AutoTokenizer.from_pretrained(project.output / "model")(text)["input_ids"]
    return ids


def test_missing_programs_are_named_with_where_to_get_them(finished, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert adapt("export", finished.output, "--to", tmp_path / "out", "--gguf") == 2
    errors = capsys.readouterr().err
    assert "llama-tokenize" in errors and "conda-forge" in errors
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "name"), [("llama3", "llama-bpe"), ("llama4", "gpt-4o"), ("tekken", "tekken")]
)
def test_a_base_s_pre_tokenizer_gets_its_name(tmp_path, base, name):
    assert pre_tokenizer_name(tokenizer.load(getattr(real_tokenizers, base)(tmp_path)), []) == name


@pytest.mark.slow
def test_the_default_pre_tokenizer_gets_a_stand_in(llama_cpp, tmp_path, capsys):
    """The converter's own guess would take this tokenizer for Llama 3's, and cut Kannada wrongly."""
    project = project_on(real_tokenizers.llama3, tmp_path)
    assert project.run(*ONE_STEP) == 0
    assert "As GGUF, 0.0% of the tokens" in capsys.readouterr().err
    status, file = export_gguf(project)
    assert status == 0
    assert {path.name for path in file.parent.iterdir()} == {file.name, "Modelfile"}
    assert str(tmp_path).encode() not in file.read_bytes()
    assert max(assert_same_ids(llama_cpp, file, project, UNSEEN)) >= 128_256


@pytest.mark.slow
def test_a_file_exported_into_the_model_is_published_with_it(llama_cpp, copied, hub, tmp_path):
    assert adapt("export", copied.output, "--gguf", "--to", folder := copied.output / "model" / "gguf") == 0
    push = sys.executable, "-m", "adapt", "push", copied.output, "hub.repo=me/tiny"
    finish(start(*push, env=hub.environment(tmp_path / "home")))
    published = hub.models["me/tiny"].files
    assert {name: content for name, content in published.items() if "/" in name} == {
        f"gguf/{name}": (folder / name).read_bytes() for name in ("tiny.gguf", "Modelfile")
    }


@pytest.mark.slow
def test_other_ids_under_llama_tokenize_are_refused(llama_cpp, project, capsys):
    assert project.run("tokenizer={method: add_tokens, vocab_size: 300}", *ONE_STEP) == 0
    status, file = export_gguf(project)
    assert status == 2 and not file.parent.exists()
    errors = capsys.readouterr().err
    assert "differing first at" in errors and "`tokenizer.method: extend`" in errors


@pytest.mark.slow
def test_khmer_is_converted_though_it_changes_the_converter_s_probe(llama_cpp, tmp_path):
    project = project_on(real_tokenizers.llama3, tmp_path)
    words = ["កាន់តែ", "ពិសេស", "អាច", "ភាសា", "ខ្មែរ", "សាលា"]
    lines = [f"{first}{second} {third}" for first in words for second in words for third in words]
    (tmp_path / "khmer.txt").write_text("\n".join(lines))
    settings = ("language=khm", f"data.target={tmp_path / 'khmer.txt'}", "tokenizer.splitter=base")
    assert project.run(*settings, *ONE_STEP) == 0
    status, file = export_gguf(project)
    assert status == 0
    assert max(assert_same_ids(llama_cpp, file, project, "កាន់តែពិសេសអាច")) >= 128_256


@pytest.mark.slow
def test_a_sentencepiece_base_keeps_the_order_of_its_merges(llama_cpp, tmp_path):
    # llama.cpp ignores Mistral's sliding window, so with the toy's short one the export would be refused.
    project = project_on(real_tokenizers.mistral, tmp_path, "mistral", sliding_window=None)
    assert project.run(*ONE_STEP) == 0
    status, file = export_gguf(project)
    assert status == 0
    assert_same_ids(llama_cpp, file, project, "ಕರ್ನಾಟಕ ಸರ್ಕಾರ is the state's government.")
    assert not (project.output / "model" / "tokenizer.model").exists()


@pytest.mark.slow
def test_llama_cpp_writes_what_transformers_writes(llama_cpp, project):
    training = ("training.stages=[{train: all, tokens: 16k, lr: 1e-2}]", "training.checkpoint_every=100")
    assert project.run("tokenizer.splitter=llama.cpp", *training, "--until", "training") == 0
    status, file = export_gguf(project)
    assert status == 0
    prompt = " ".join(UNSEEN.split()[:3])
    folder = project.output / "model"
    ids = torch.tensor([assert_same_ids(llama_cpp, file, project, prompt)])
    written = AutoModelForCausalLM.from_pretrained(folder).generate(ids, max_new_tokens=6, do_sample=False)
    expected = AutoTokenizer.from_pretrained(folder).decode(written[0], skip_special_tokens=True)
    assert len(expected) > len(prompt)
    # Not llama-completion, which on a busy machine may exit before it has printed all.
    assert llama_cpp("llama-simple", file, "-n", "6", prompt).strip() == "<s>" + expected.strip()


def test_a_stand_in_without_cuts_leaves_a_word_the_last_space_of_its_indentation():
    spaces_first = [("Ġ", "Ġ"), ("Ġ", "a")]
    backend = Tokenizer(models.BPE({"Ġ": 0, "a": 1, "ĠĠ": 2, "Ġa": 3}, spaces_first))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    ours = tokenizer.TextTokenizer(backend)
    stand_in = StandIn.of(ours, "gpt-2")
    assert stand_in.name == "superbpe"
    assert (
        tokenizer.TextTokenizer.from_spec(stand_in.spec).encode(["a  a"])
        == ours.encode(["a  a"])
        == [[1, 0, 3]]
    )


def test_a_stand_in_without_cuts_keeps_the_line_breaks_between_paragraphs_apart():
    backend = Tokenizer(models.BPE({"Ċ": 0, "a": 1, "ĊĊ": 2}, [("Ċ", "Ċ")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    ours = tokenizer.TextTokenizer(backend)
    theirs = tokenizer.TextTokenizer.from_spec(StandIn.of(ours, "gpt-2").spec)
    assert theirs.encode(["a\n\na"]) == ours.encode(["a\n\na"]) == [[1, 0, 0, 1]]


def test_tokens_count_as_changed_where_they_differ_and_not_after(tiny_base):
    loaded = tokenizer.load(tiny_base)
    ours, theirs = (
        [loaded.ids[token] for token in tokens.split()] for tokens in ("a Ġthe b c", "a Ġ t h e b c")
    )
    assert changed_share(loaded, ours, theirs) == 1 / 4


def test_a_converter_that_cannot_be_fetched_is_explained(
    disagreeing, finished, tmp_path, monkeypatch, capsys
):
    """The converter that lies on PATH is not used in its place."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr("sys.executable", "/bin/false")
    assert adapt("export", finished.output, "--to", tmp_path / "out", "--quantize", "Q4_K_M") == 2
    assert "needs llama-quantize" in capsys.readouterr().err
    assert adapt("export", finished.output, "--to", tmp_path / "out", "--gguf") == 2
    assert "set ADAPT_GGUF_CONVERTER" in capsys.readouterr().err


def test_the_user_may_name_a_converter(disagreeing, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ADAPT_GGUF_CONVERTER", str(disagreeing.converter))
    assert LlamaCpp.find() == disagreeing
    disagreeing.converter.unlink()
    with pytest.raises(AdaptError, match=r"ADAPT_GGUF_CONVERTER is .* not a file"):
        LlamaCpp.find()


def test_a_download_with_another_checksum_is_refused(tmp_path, monkeypatch):
    name = f"llama_cpp_python-{llama_cpp_module._VERSION}"
    (tmp_path / "setup.py").write_text("raise SystemExit('It ran.')")
    with tarfile.open(source := tmp_path / f"{name}.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "setup.py", f"{name}/setup.py")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_, **__: tmp_path / "cache")
    with pytest.raises(AdaptError, match=f"Got +{hashlib.sha256(source.read_bytes()).hexdigest()}"):
        fetch_converter()
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_a_gemma_is_refused_only_if_llama_cpp_would_ignore_its_lm_head(llama_cpp, tmp_path, capsys, tied):
    # Gemma's tokenizer is of the same kind, but puts no space before a text.
    backend = Tokenizer.from_file(str(real_tokenizers.mistral(tmp_path / "mistral") / "tokenizer.json"))
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    base = tmp_path / "gemma"
    PreTrainedTokenizerFast(tokenizer_object=backend, **roles).save_pretrained(base)
    vocabulary = tokenizer.load(base)
    settings = {"vocab_size": vocabulary.size, "query_pre_attn_scalar": 8, **vocabulary.special_ids}
    published_model("gemma2", tie_word_embeddings=tied, **settings).save_pretrained(base)
    project = Project.create(tmp_path, base)
    assert project.run(*ONE_STEP) == 0
    status, file = export_gguf(project)
    errors = capsys.readouterr().err
    assert (status, file.parent.exists()) == ((0, True) if tied else (2, False)), errors
    assert ("they agree to within 0.000" if tied else "the untied LM head") in errors


@pytest.mark.slow
def test_quantising_that_costs_too_much_is_refused(llama_cpp, tmp_path, monkeypatch, capsys):
    project = Project.create(tmp_path, save_base(tmp_path / "base"))
    training = "training.stages=[{train: all, tokens: 16k, lr: 1e-2}]", "training.checkpoint_every=100"
    assert project.run(*training, "--until", "training") == 0

    def quantize_another_model(tools, file, kind, quantized):
        tools.convert(project.output / "initial", "superbpe", quantized, "--model-name=untrained")

    monkeypatch.setattr(LlamaCpp, "quantize", quantize_another_model)
    assert adapt("export", project.output, "--to", tmp_path / "out", "--quantize", "q2_k") == 2
    assert re.search(r"Quantising to q2_k takes target text .* limit is 10%", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_other_tokens_that_cost_too_much_are_refused(disagreeing, finished):
    loaded = tokenizer.load(finished.output / "model")
    reference = Reference(AutoModelForCausalLM.from_pretrained(finished.output / "model"), loaded)
    in_bytes = [loaded.ids[loaded.spelling.token_of(bytes([byte]))] for byte in UNSEEN.encode()]
    (disagreeing.programs / "llama-tokenize").write_text(
        f"#!/bin/sh\necho '{[loaded.start_id, *in_bytes]}'\n"
    )
    with pytest.raises(AdaptError, match=r"costs \+\d+.*limit is 3%.\n.*splitter: llama.cpp"):
        gguf_weights._check_other_tokens(disagreeing, finished.output, reference, "target", UNSEEN)


@pytest.mark.parametrize("method", ["bpe", "unigram"])
def test_the_remedy_for_a_new_tokenizer_presumes_no_base(disagreeing, tiny_base, method):
    with pytest.raises(AdaptError, match=r"without --gguf.*with a `model\.base`"):
        check_tokenizer(disagreeing, tiny_base, [UNSEEN], {"method": method})


@pytest.mark.parametrize(
    ("method", "splitter", "change"),
    [
        ("keep", None, "`tokenizer.method: extend` with `tokenizer.splitter: llama.cpp`"),
        ("add_tokens", None, "`tokenizer.method: extend` with `tokenizer.splitter: llama.cpp`"),
        ("extend", "script", "`tokenizer.splitter: llama.cpp`"),
        ("extend", "qwen35", "`tokenizer.splitter: base`"),
        ("extend", "base", "another `model.base`"),
    ],
)
def test_a_refusal_names_the_change_to_the_recipe(disagreeing, tiny_base, method, splitter, change):
    summary = {"method": method, "splitter": splitter, "as_added_tokens": False}
    with pytest.raises(AdaptError) as refusal:
        check_tokenizer(disagreeing, tiny_base, [UNSEEN], summary)
    assert f"--restart and {change}" in str(refusal.value)


def test_a_failed_converter_is_quoted(disagreeing, tiny_base):
    disagreeing.converter.write_text("raise SystemExit('This architecture is not supported')")
    with pytest.raises(AdaptError, match="status 1:\n  This architecture is not supported"):
        check_tokenizer(disagreeing, tiny_base, [UNSEEN], {"method": "keep"})
