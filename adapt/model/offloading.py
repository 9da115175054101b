"""Forward passes of a model that is larger than the GPU, such as an 8B one on a T4.

The layers that do not fit stay in main memory, and each is copied to the GPU when it runs. Accelerate's
offloading would hide their weights, which evaluation casts, and would hold a converted copy of them.
"""

from pathlib import Path

import torch
from torch import nn
from transformers import PreTrainedModel

from adapt.console import log
from adapt.model.hardware import memory_available, send
from adapt.model.layers import decoder_layers
from adapt.model.loading import load_model

# This is reserved for a batch's activations and logits, and for the layer that is running.
_WORKING_BYTES = 2 * 10**9


def load_for_inference(folder: Path, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    if device.type == "cuda":
        model = load_model(folder)  # Mapped from its files, so this takes no memory.
        # Evaluation also makes an fp32 copy of the LM head.
        needed = model.num_parameters() * dtype.itemsize + 4 * model.get_input_embeddings().weight.numel()
        excess = needed + _WORKING_BYTES - memory_available(device)
        if excess > 0:
            return _offload(model, device, dtype, excess)
    return load_model(folder, dtype).to(device)


def _offload(
    model: PreTrainedModel, device: torch.device, dtype: torch.dtype, excess: int
) -> PreTrainedModel:
    layers, left_behind = decoder_layers(model), nn.ModuleList()
    while layers and excess > 0:
        layer = layers.pop()
        left_behind.append(layer)
        excess -= sum(weight.numel() for weight in layer.parameters()) * dtype.itemsize
        _fetch_for_each_pass(layer, device, dtype)
    log.info("The model is larger than the GPU, so %d layers are fetched for each pass.", len(left_behind))
    for weight in set(model.parameters()) - set(left_behind.parameters()):
        weight.data = weight.data.to(device).to(dtype)
    for buffer in model.buffers():
        buffer.data = buffer.data.to(device)
    return model


def _fetch_for_each_pass(layer: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    on_host = {weight: weight.data for weight in layer.parameters()}

    def fetch(*_: object) -> None:
        for weight, values in on_host.items():
            weight.data = send(values, device).to(dtype)

    def drop(*_: object) -> None:
        for weight, values in on_host.items():
            weight.data = values

    layer.register_forward_pre_hook(fetch)
    layer.register_forward_hook(drop, always_call=True)
