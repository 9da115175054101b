"""Exporting a run as a peft adapter of its base: LoRA matrices, and the rows of new or changed tokens.

The adapter is the difference between the base and the result, so it includes what an initialiser changed.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from adapt import tokenizer
from adapt.console import log
from adapt.data.start_token import add_start_token
from adapt.embeddings.chat_vector import read_chat_vector
from adapt.embeddings.subword_mean import token_parameters
from adapt.errors import AdaptError
from adapt.hub import PinnedHub
from adapt.model.layers import text_backbone
from adapt.model.loading import UNWRAPPED, follow_umask, is_tied, load_config, load_model
from adapt.model.quantization import linear_layers, preload_bitsandbytes
from adapt.release.agreement import MAX_DIVERGENCE, Agreement, Reference, compare
from adapt.runs.checkpoints import lineage_of, verify_checkpoints
from adapt.runs.folder import RunFolder
from adapt.runs.steps import require_undamaged
from adapt.training.merging import apply_changes
from adapt.training.plan import Plan
from adapt.training.stages import LORA_SCALE
from adapt.training.weights import CheckpointWeights, changes_until, model_at

Factors = dict[str, tuple[Tensor, Tensor]]
"""LoRA's A and B, by the name of their layer."""

_UNTIED_WARNING = "Model has `tie_word_embeddings=True`"  # The result has untied them on purpose.


@torch.no_grad()
def export_adapter(
    folder: RunFolder,
    plan: Plan,
    step: int,
    hub: PinnedHub,
    base_name: str | None,
    texts: Mapping[str, Sequence[str]],
    output: Path,
) -> None:
    """Write an adapter and its tokenizer, which peft's `AutoPeftModelForCausalLM` loads.

    The export is refused unless the adapter's predictions on `texts` (keyed by role) match the model's.
    """
    if not base_name:
        raise _refusal("This run has no `model.base`")
    _check_stages(folder, plan, step)
    require_undamaged(folder.initial, folder.assistant)
    verify_checkpoints(folder.checkpoints, step)
    base = hub.fetch_model(base_name, weights=True)
    _write(folder, plan, step, base, base_name, hub.pins.get(f"model:{base_name}"), output)
    log.info("Comparing the adapter with the whole model")
    predictions = _predictions(output, _resized_base(base, folder), texts)
    # Loaded only after the adapted base is freed, so that memory holds one model at a time.
    reference = Reference(model_at(folder, plan, step, finished=True), tokenizer.load(output))
    _require_agreement(compare(reference, predictions))


def _write(
    folder: RunFolder, plan: Plan, step: int, path: Path, base_name: str, revision: str | None, output: Path
) -> None:
    result, base = load_model(folder.initial), _resized_base(path, folder)

    whole = _modules_to_save(base, result)
    factors = _lora_factors(folder, plan, step, result)
    factors = {name: pair for name, pair in factors.items() if name not in whole}
    left_to_peft = {result.get_submodule(name).weight for name in factors}
    changes = changes_until(folder, plan, step, result, finished=True)
    apply_changes((change for change in changes if change[0] not in left_to_peft), result.dtype)

    base.name_or_path = base_name
    _save(base, result, factors, whole, revision, output)
    result.generation_config.save_pretrained(output)
    if folder.assistant.exists():
        tokenizer.copy_files(folder.assistant, output)
    else:
        tokenizer.copy_files(folder.initial, output)
        add_start_token(output)


def _predictions(
    adapter: Path, base: PreTrainedModel, texts: Mapping[str, Sequence[str]]
) -> list[tuple[list[int], Tensor]]:
    """Load the saved files with peft, and predict a sample of each kind of text."""
    from peft import PeftModel

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"{_UNTIED_WARNING}|Input and output embeddings are no longer tied")
        # Merging rounds the weights as the whole model's are rounded, which alone can reach the limit.
        merged = PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()
    loaded = Reference(merged, tokenizer.load(adapter))
    samples = [loaded.sample(documents) for documents in texts.values() or [[]]]
    return [(ids, loaded.predict(ids)) for text in samples for ids in loaded.windows(text)]


def _require_agreement(agreement: Agreement) -> None:
    if not agreement.is_same_model:
        raise AdaptError(
            "Loaded with peft, the adapter does not predict what the model does: they differ by "
            f"{agreement.divergence:.3f} nats per token, and the limit is {MAX_DIVERGENCE}. "
            "Export the whole model, without --adapter."
        )
    log.info("Their predictions differ by only %.4f nats per token.", agreement.divergence)


def _check_stages(folder: RunFolder, plan: Plan, step: int) -> None:
    for stage in plan.stages:
        if stage.settings.train == "all" and stage.steps.start < step:
            raise _refusal(f"Stage {stage.number} (`train: all`) has changed every weight")
    if read_chat_vector(folder.assistant):
        raise _refusal("The chat vector of `model.instruct` changes every weight")


def _resized_base(path: Path, folder: RunFolder) -> PreTrainedModel:
    """Load the base and resize it as peft will. The added rows are NaN, so that they count as changed."""
    if (model_type := load_config(path).model_type) in UNWRAPPED:
        raise _refusal(f"The result is the language model of a {model_type} model, without its wrapper")
    base = load_model(path)
    rows, tokens = len(base.get_input_embeddings().weight), tokenizer.load(folder.initial).size
    if tokens > rows:
        base.resize_token_embeddings(tokens, mean_resizing=False)
        for matrix in token_parameters(base):
            matrix[rows:] = torch.nan
    return base


def _modules_to_save(base: PreTrainedModel, initial: PreTrainedModel) -> list[str]:
    """Return the modules that the adapter must store in full, because rows and LoRA cannot express them."""
    by_token, whole = set(token_parameters(initial)), []
    for name, weight in initial.named_parameters():
        original, owner = base.get_parameter(name), name.rpartition(".")[0]
        if weight.shape != original.shape:
            raise _refusal(f"{name} has the shape {[*weight.shape]}, and the base's {[*original.shape]}")
        if weight in by_token or torch.equal(weight, original):
            continue
        if any(initial.get_submodule(owner).children()):
            raise _refusal(f"`embeddings.init` has changed {name}, which has no layer of its own")
        whole.append(owner)
    embedding, head = initial.get_input_embeddings(), initial.get_output_embeddings()
    # peft's trainable tokens keep the base's tying, and do not cover a bias.
    if is_tied(base) and not is_tied(initial):
        whole += _names(initial, [embedding, head])
    elif head.bias is not None:
        whole += _names(initial, [head])
    return list(dict.fromkeys(whole))


def _lora_factors(folder: RunFolder, plan: Plan, step: int, model: PreTrainedModel) -> Factors:
    """Combine the LoRA stages into one. A sum of products is the product of the concatenated matrices."""
    begun = zip(plan.stages, lineage_of(folder.checkpoints, step), strict=False)
    stages = [
        CheckpointWeights(folder.checkpoints, at).lora
        for stage, at in begun
        if stage.settings.train == "lora"
    ]
    (prefix,) = _names(model, [text_backbone(model)])
    return {
        f"{prefix}.{name}": (
            torch.cat([lora[name][0] for lora in stages]),
            torch.cat([lora[name][1] for lora in stages], dim=1),
        )
        for name in (stages[0] if stages else ())
    }


def _changed_rows(base: PreTrainedModel, result: PreTrainedModel, whole: list[str]) -> dict[str, list[int]]:
    by_token, rows = set(token_parameters(result)), {}
    for name, weight in result.named_parameters():
        if weight in by_token and (owner := name.rpartition(".")[0]) not in whole:
            rows[owner] = (weight != base.get_parameter(name)).any(1).nonzero()[:, 0].tolist()
    return {name: ids for name, ids in rows.items() if ids}


def _save(
    base: PreTrainedModel,
    result: PreTrainedModel,
    factors: Factors,
    whole: list[str],
    revision: str | None,
    output: Path,
) -> None:
    preload_bitsandbytes()
    from peft import LoraConfig, get_peft_model

    rows = _changed_rows(base, result, whole)
    rank = max((len(a) for a, _ in factors.values()), default=1)
    # peft needs at least one target layer. An untrained LoRA on it changes nothing.
    layers = _names(base, linear_layers(text_backbone(base)).values())
    targets = list(factors) or [next(name for name in layers if name not in whole)]
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=LORA_SCALE * rank,
        target_modules=targets,
        fan_in_fan_out=isinstance(base.get_submodule(targets[0]), Conv1D),
        trainable_token_indices=rows or None,
        modules_to_save=whole or None,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _UNTIED_WARNING)
        adapted = get_peft_model(base, config, revision=revision)
    for name, (a, b) in factors.items():
        base.get_parameter(f"{name}.lora_A.default.weight").copy_(a)
        base.get_parameter(f"{name}.lora_B.default.weight").copy_(b)
    for name, ids in rows.items():
        values = result.get_parameter(f"{name}.weight")[ids]
        base.get_parameter(f"{name}.token_adapter.trainable_tokens_delta.default").copy_(values)
    for name in whole:
        values = result.get_submodule(name).state_dict()
        base.get_submodule(f"{name}.modules_to_save.default").load_state_dict(values)
    adapted.save_pretrained(output, save_embedding_layers=False)
    (output / "README.md").unlink()  # peft's card is an empty form.
    follow_umask(output)


def _names(model: nn.Module, modules: Iterable[nn.Module]) -> list[str]:
    names = {module: name for name, module in model.named_modules()}
    return [names[module] for module in modules]


def _refusal(reason: str) -> AdaptError:
    return AdaptError(f"{reason}, so no adapter can hold it. Export the whole model, without --adapter.")
