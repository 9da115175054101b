"""What a device can do: its number types, its memory and its peak speed."""

import os
import timeit
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil
import torch

from adapt.errors import AdaptError

if TYPE_CHECKING:
    from accelerate import Accelerator

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# Dense 16-bit TFLOPS from the makers' data sheets. The first name that matches wins.
_PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200 NVL": 835,
    "H200": 989,
    "A100": 312,
    "L40S": 362,
    "L4": 121,
    "V100": 125,
    "T4": 65,
    "4090": 165,
    "3090": 71,
}


@dataclass(frozen=True)
class Hardware:
    """What a job trains on."""

    device: torch.device
    precision: str
    ranks: int
    sharded: bool

    @classmethod
    def of(cls, accelerator: "Accelerator") -> "Hardware":
        precision = accelerator.mixed_precision.replace("no", "fp32")
        return cls(accelerator.device, precision, accelerator.num_processes, accelerator.is_fsdp2)

    @property
    def memory(self) -> int:
        """Return the bytes available to each rank. Ranks on a CPU share the memory of their node."""
        sharers = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.device.type == "cpu" else 1
        return memory_available(self.device) // sharers


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def choose_precision(asked: str, device: torch.device) -> str:
    """Resolve `auto` to the fastest type that the device supports natively. Emulated bf16 is slow."""
    if asked == "fp16" and device.type == "cpu":
        raise AdaptError("`training.precision: fp16` needs a GPU. Use auto, bf16 or fp32.")
    if asked != "auto":
        return asked
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        # This is False if oneDNN has been limited to an older instruction set.
        return "bf16" if torch.ops.mkldnn._is_mkldnn_bf16_supported() else "fp32"
    return "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    mixed = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if mixed else None, enabled=mixed)


def cast_weights(frozen: Iterable[torch.Tensor], precision: str) -> None:
    """Cast matrices once, instead of in every pass under autocast. Norms and biases stay in fp32."""
    for weight in frozen:
        weight.data = weight.data.to(DTYPES[precision] if weight.ndim > 1 else torch.float32)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device, without waiting for the work that a GPU has queued."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def peak_flops(device: torch.device, precision: str) -> float | None:
    if device.type != "cuda" or precision == "fp32":
        return None
    name = f" {device_name(device).replace('-', ' ')} "
    return next((tflops * 1e12 for model, tflops in _PEAK_TFLOPS.items() if f" {model} " in name), None)


def matmul_flops(device: torch.device, precision: str) -> float:
    """Measure the FLOPS of a square matrix product. The best of four runs counts, as the first warms up."""
    size = 512 if device.type == "cpu" else 4096
    values = torch.randn(size, size, generator=torch.Generator().manual_seed(0))  # Zeros would be faster.
    matrix = values.to(device, DTYPES[precision])
    return 2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=4))


def memory_available(device: torch.device) -> int:
    """Return the bytes that this process may use, including those that it already holds."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return psutil.virtual_memory().available + psutil.Process().memory_info().rss


def memory_used(device: torch.device) -> int:
    """Return the peak of allocated bytes on a GPU, or the process's resident size on other devices."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return psutil.Process().memory_info().rss
