"""Keeping a step's memory for the next step on a CPU, as torch's caching allocator does on a GPU.

glibc gives freed memory back to the system, so every step would fault in each page of its tensors again.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_NEVER = -1
# glibc's own thresholds reach these values after large tensors have been freed. Setting either fixes both.
_MMAP_BYTES, _TRIM_BYTES = 2**25, 2**26
# This covers a small model's embeddings and logits. Larger tensors would fragment the heap.
_MAX_KEPT_BYTES = 2**28


@contextmanager
def keep_freed_memory(device: torch.device) -> Iterator[None]:
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    if not libc.mallopt(_M_MMAP_THRESHOLD, _MAX_KEPT_BYTES):  # An older glibc rejects such a large value.
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_BYTES)
        libc.malloc_trim(0)
