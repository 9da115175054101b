"""Today's families: loading, the packed loss, the estimate of memory, and what is saved."""

import copy
import os
import re
import stat

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM

from adapt import AdaptError
from adapt.embeddings.subword_mean import resize_embeddings
from adapt.files import read_json, write_json
from adapt.model import packed as packing
from adapt.model import unpacking
from adapt.model.hardware import Hardware
from adapt.model.layers import per_layer_inputs
from adapt.model.loading import load_model, save_model
from adapt.model.packed import PackedModel, check_conformance
from adapt.recipe import Stage
from adapt.runs.checkpoints import checkpoint_path
from adapt.training.memory import Execution, apply_execution, measure_footprint
from adapt.training.plan import PlannedStage
from adapt.training.stages import StageModel, trained_parameters
from adapt.training.weights import CheckpointWeights
from tests.model.documents import documents, pack
from tests.model.families import CONFIGS, LONGROPE_FACTORS, UNPACKED, published_model
from tests.projects import ROOT, Project, same_weights
from tests.tiny_models import FAMILIES, save_base, tiny_model

NEW_IDS = range(250, 290)
CPU = Hardware(torch.device("cpu"), "fp32", ranks=1, sharded=False)
LORA = PlannedStage(Stage(train="lora", rank=4), 0, range(1), lr=1, embedding_lr=1)
# The others differ from these, and from those of `test_packed.py`, in nothing that adapt has code for.
QUICK = ["qwen3_5", "gemma3", "gemma4", "mistral3", "phi3", "lfm2"]
EACH = [pytest.param(family, marks=() if family in QUICK else pytest.mark.slow) for family in CONFIGS]


@pytest.fixture(scope="module", params=EACH)
def base(request, tmp_path_factory):
    """The family, its model as published, and that model's folder."""
    model = published_model(request.param)
    return request.param, model, save_base(tmp_path_factory.mktemp(request.param), model)


def own_losses(model, texts):
    logits = (model(input_ids=ids[None, :-1], use_cache=False).logits[0] for ids in texts)
    return functional.cross_entropy(torch.cat([*logits]), pack(texts).targets[0], reduction="none")


def test_loss_and_gradient_are_the_published_models_own(base):
    family, published, folder = base
    check_conformance(load_model(folder))
    texts, model, packed = (
        documents(3, 20, 9, 8),
        load_model(folder),
        PackedModel(load_model(folder), NEW_IDS),
    )
    assert packed.unpacks == (family in UNPACKED)
    apply_execution(packed, Execution(1, True, False, False, 0, None), CPU, length=40)
    loss = packed(pack(texts))
    with torch.no_grad():
        torch.testing.assert_close(loss.per_token, own_losses(published, texts))

    own_losses(model, texts).mean().backward()
    (loss.total / 40).backward()
    for parameter in packed.parameters():  # DDP waits for a gradient of each.
        parameter.data = parameter.grad
    gradients = dict(packed.restore().named_parameters())
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            torch.testing.assert_close(gradients[name], parameter.grad, atol=1e-4, rtol=1e-4, msg=name)


def test_a_lora_stage_has_the_parameters_that_were_forecast_and_trains_them_all(base):
    family, _, folder = base
    footprint = measure_footprint(load_model(folder).config, len(NEW_IDS), LORA, "bf16")
    packed = StageModel(load_model(folder), NEW_IDS, LORA, seed=0).packed
    trained = trained_parameters(packed)
    assert footprint.trained == sum(parameter.numel() for parameter in trained.values())
    assert footprint.trained + footprint.frozen == sum(parameter.numel() for parameter in packed.parameters())
    assert bool(footprint.frozen_in_experts) == ("num_experts" in CONFIGS[family])
    packed(pack(documents(5, 4))).total.backward()
    assert [name for name, parameter in trained.items() if parameter.grad is None] == []


def test_what_is_saved_loads_as_the_same_causal_lm(base, tmp_path):
    _, published, folder = base
    save_model(load_model(folder), folder, tmp_path)
    saved, texts = AutoModelForCausalLM.from_pretrained(tmp_path), documents(20)
    torch.testing.assert_close(own_losses(saved, texts), own_losses(published, texts))
    is_multimodal = hasattr(saved.config, "text_config")
    assert (
        any("language_model" in name for name in load_file(tmp_path / "model.safetensors")) == is_multimodal
    )


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gemma3", {"rope_theta": 123.0, "rope_local_base_freq": 45.0}),
        ("phi3", {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope", **LONGROPE_FACTORS}}),
        ("qwen3_moe", {"num_experts": 4}),
        ("granitemoehybrid", {"layer_types": ["mamba", "attention"]}),
    ],
)
def test_the_config_has_the_keys_that_transformers_4_reads(tiny_base, tmp_path, family, expected):
    save_model(published_model(family), tiny_base, tmp_path)
    config = read_json(tmp_path / "config.json")
    assert {key: config.get("text_config", config).get(key) for key in expected} == expected


def test_the_docs_list_the_tested_families():
    section = (ROOT / "docs" / "training.md").read_text().split("## Model families")[1].split("\n## ")[0]
    cells = (line.split("|")[2] for line in section.splitlines()[1:] if line.startswith("| "))
    listed = {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}
    assert listed == {"model_type", "gemma3n", *FAMILIES, *CONFIGS}


def test_gemma_3n_is_loaded_without_its_wrapper(tmp_path):
    """Building the wrapper takes timm, so its files are written by hand."""
    model = published_model("gemma3n_text")
    folder = save_base(tmp_path, model)
    weights = load_file(folder / "model.safetensors")
    weights = {name.replace("model.", "model.language_model.", 1): value for name, value in weights.items()}
    save_file(weights | {"model.embed_audio.embedding.weight": torch.ones(2)}, folder / "model.safetensors")
    text_config = read_json(folder / "config.json")
    write_json(folder / "config.json", {"model_type": "gemma3n", "text_config": text_config})
    assert same_weights(load_model(folder).state_dict(), model.state_dict())


def test_a_stored_lm_head_survives_a_wrapper_that_claims_to_tie_it(tmp_path):
    model = published_model("mistral3")
    model.config.tie_word_embeddings = True
    loaded = load_model(save_base(tmp_path, model))
    loaded.resize_token_embeddings(310, mean_resizing=False)
    assert torch.equal(loaded.lm_head.weight[:300], model.lm_head.weight)


@pytest.mark.parametrize("family", ["gemma3n_text", "gemma4"])
def test_per_layer_embeddings_are_resized_like_the_others(tmp_path, family):
    model, ids = published_model(family), torch.arange(300)[None]
    before = per_layer_inputs(PackedModel(copy.deepcopy(model)).backbone, ids)[0]
    resize_embeddings(model, [*ids.T.tolist(), [5, 299]], base_size=300, seed=0)
    after = per_layer_inputs(PackedModel(load_model(save_base(tmp_path, model))).backbone, ids + 1)[0]
    torch.testing.assert_close(after, torch.cat([before[1:], before[[5, 299]].mean(0, keepdim=True)]))


def test_a_quantised_wrapper_is_refused(tmp_path):
    model = published_model("mistral3")
    model.config.quantization_config = {"quant_method": "fp8"}
    with pytest.raises(AdaptError, match="quantised mistral3"):
        load_model(save_base(tmp_path, model))


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_weights_get_the_mode_of_any_new_file(tiny_base, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        save_model(tiny_model(), tiny_base, tmp_path)
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "model.safetensors").stat().st_mode) == mode


def test_unpacking_gives_each_document_its_own_sequence_and_little_padding():
    starts = torch.rand(4, 200, generator=torch.Generator().manual_seed(0)) < 0.2
    starts[0, 1:], starts[:, 0] = False, True  # One long document among many short ones.
    columns, sizes = torch.arange(200), []
    position_ids = columns - (columns * starts).cummax(1).values

    def run(places):
        sizes.append(places.numel())
        return torch.stack([places, torch.arange(places.shape[1]).expand_as(places)], dim=-1)

    places, offsets = unpacking.run_unpacked(run, position_ids, in_lockstep=False).T
    assert torch.equal(places, torch.arange(800)) and torch.equal(offsets, position_ids.flatten())
    assert sum(sizes) <= 1000 and len(sizes) < 10


def test_a_leak_in_a_late_layer_is_found(monkeypatch):
    monkeypatch.setattr(packing, "needs_unpacking", lambda _: False)
    with pytest.raises(AdaptError, match="lfm2 model lets packed documents see each other"):
        check_conformance(published_model("lfm2", num_hidden_layers=7, full_attn_idxs=[0, 1, 2, 3, 4, 6]))


def test_a_model_that_fails_when_taken_apart_is_refused(monkeypatch):
    monkeypatch.setattr(packing, "per_layer_embeddings", lambda _: None)
    with pytest.raises(AdaptError, match="gemma4 model cannot run apart from its embeddings"):
        check_conformance(published_model("gemma4"))


def test_a_base_that_cannot_be_trained_is_refused_before_the_corpus_is_read(tmp_path, capsys):
    base = save_base(tmp_path / "base", tiny_model("falcon_h1", lm_head_multiplier=0.1))
    project = Project.create(tmp_path, base)
    assert project.run() == 2
    assert "A falcon_h1 model treats its embeddings or LM head in an unknown way" in capsys.readouterr().err
    assert not (project.output / "corpus").exists()


def test_each_kind_of_layer_counts_in_the_estimate_by_its_share():
    def estimate(*attending):
        config = AutoConfig.for_model("lfm2", **CONFIGS["lfm2"] | {"num_hidden_layers": 4})
        config.layer_types = ["full_attention" if layer in attending else "conv" for layer in range(4)]
        return measure_footprint(config, len(NEW_IDS), LORA, "fp32").activation_bytes

    none, one, three = estimate(), estimate(1), estimate(1, 2, 3)
    assert abs(one - none) > 10 and three - none == pytest.approx(3 * (one - none), rel=0.2)


STAGES = (
    "training.stages=[{train: new_rows, tokens: 160}, {train: lora, tokens: 160}, {train: all, tokens: 160}]"
)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_5", "gemma3n_text", "gemma4", "mistral3", "jamba"])
def test_a_run_goes_through_every_step(tmp_path, capsys, family):
    published = published_model(family)
    folder = save_base(tmp_path / "base", copy.deepcopy(published).bfloat16())
    write_json(folder / "preprocessor_config.json", {"do_resize": True})
    project = Project.create(tmp_path, folder)
    assert project.run(STAGES, "evaluation.samples=1") == 0
    assert ("Stage 1 trains no expert" in capsys.readouterr().err) == (family == "jamba")
    target = project.report()["sets"]["target"]
    assert target["result"]["bits_per_byte"] < target["base"]["bits_per_byte"]

    encoders = {name: value for name, value in project.weights(folder).items() if "vision" in name}
    kept = {name: value for name, value in project.weights().items() if "vision" in name}
    assert same_weights(kept, encoders if family == "gemma4" else {})
    assert (project.output / "model" / "preprocessor_config.json").exists() == (family == "gemma4")


def test_the_encoders_in_a_checkpoint_of_the_first_release_are_passed_over(tmp_path):
    model = published_model("gemma3")
    norm = torch.full_like(model.model.language_model.norm.weight, 7)
    stored = {"body.language_model.norm.weight": norm, "body.vision_tower.norm.weight": torch.ones(3)}
    stored |= {f"body.vision_tower.fc.lora_{factor}.default.weight": torch.zeros(2, 2) for factor in "AB"}
    dcp.save(stored, checkpoint_id=checkpoint_path(tmp_path, 1), no_dist=True)
    ((weight, change),) = CheckpointWeights(tmp_path, 1).changes(model, [])
    change(weight.data)
    assert torch.equal(model.model.language_model.norm.weight, norm)
