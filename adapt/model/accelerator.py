"""Starting Accelerate, with DDP or FSDP2 as the launcher says."""

import os
from typing import TYPE_CHECKING

from adapt.console import log
from adapt.errors import AdaptError
from adapt.runs.ranks import trains_on_cpu

if TYPE_CHECKING:
    from accelerate import Accelerator


def start_accelerator(precision: str) -> "Accelerator":
    """Start Accelerate in the recipe's precision, with DDP or FSDP2 if the launcher asks for it."""
    from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
    from accelerate.state import AcceleratorState

    from adapt.model.hardware import choose_precision

    device = PartialState(cpu=trains_on_cpu()).device
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION")
    precision = launched if precision == "auto" and launched in ("bf16", "fp16") else precision
    AcceleratorState._reset_state()  # A second run in a notebook may use another precision.
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=choose_precision(precision, device).replace("fp32", "no"),
        kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
    )
    # Set here, since the launcher's own accumulation would divide the loss a second time.
    accelerator.gradient_accumulation_steps = 1
    engine = accelerator.distributed_type.value
    if not (engine == "NO" or engine.startswith("MULTI_") or accelerator.is_fsdp2):
        raise AdaptError(f"adapt trains with DDP or FSDP2, not {engine}. See the configs in recipes/launch.")
    if os.environ.get("ACCELERATE_USE_FSDP") == "true" and not accelerator.is_fsdp2:
        log.warning("FSDP needs several GPUs, so the model is not sharded.")
    return accelerator


def warn_of_idle_hardware(accelerator: "Accelerator") -> None:
    import torch

    if accelerator.num_processes > 1:
        return
    device, gpus, threads = accelerator.device.type, torch.cuda.device_count(), torch.get_num_threads()
    cores = os.cpu_count() or 1
    if device == "cuda" and gpus > 1:
        log.warning("Only one of %d GPUs is in use. To use all, run `accelerate launch --multi_gpu`.", gpus)
    elif device == "cpu" and threads == 1 and cores > 1:
        log.warning("Only one of %d cores is in use. To use all, run `accelerate launch --cpu`.", cores)
