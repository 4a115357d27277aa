"""Context managers that fix torch's global settings and restore the caller's, and conversions."""

import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar

import numpy as np
import torch

from comet_torch.utils.parallel import SharedContext, limit_threads

_is_limited = ContextVar("is_limited", default=False)
_seed_lock = threading.RLock()  # torch's default generator is process-wide.


def _read_thread_count() -> nullcontext[int]:
    """Read torch's thread count in a new thread, to which `limit_threads` does not apply."""
    with ThreadPoolExecutor(1) as pool:
        return nullcontext(pool.submit(torch.get_num_threads).result())


@contextmanager
def _use_float32() -> Iterator[None]:
    """Set torch's default dtype to float32 for the block."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)


_caller_thread_count, _float32 = SharedContext(_read_thread_count), SharedContext(_use_float32)


@contextmanager
def use_torch_defaults(device: str = "cpu") -> Iterator[None]:
    """Create tensors as float32 on the CPU, with gradients enabled and no autocast on `device`.

    A dtype argument would not suffice, because layers draw their initial weights in the default.
    """
    with _float32, torch.inference_mode(False), ExitStack() as stack:
        if torch.get_default_device().type != "cpu":  # A device context slows every operation.
            stack.enter_context(torch.device("cpu"))
        for device_type in {"cpu", torch.device(device).type}:
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Run torch on one CPU thread and in full precision, whatever the caller has set.

    Several threads would make sums depend on the thread count. Denormal numbers, which a sharp
    softmax produces, are flushed to zero, because they are many times slower on some processors.
    """
    if _is_limited.get():
        yield
        return
    with _is_limited.set(True), _caller_thread_count as thread_count:
        torch.get_num_threads()  # A thread's first use of torch would reset its thread count.
        with limit_threads(), ExitStack() as stack:
            stack.callback(torch.set_num_threads, thread_count)
            stack.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
            torch.set_num_threads(1)
            torch.set_flush_denormal(True)
            stack.enter_context(use_torch_defaults())
            yield


@contextmanager
def use_torch_seed(seed: int, device: str = "cpu") -> Iterator[None]:
    """Create tensors on `device` from `seed`, and restore torch's global generators afterward."""
    target = torch.device(device)
    gpu_indices = [target.index or 0] if target.type == "cuda" else []
    with _seed_lock, torch.random.fork_rng(devices=gpu_indices), use_torch_defaults(device), target:
        torch.default_generator.manual_seed(seed)
        for gpu_index in gpu_indices:
            torch.cuda.default_generators[gpu_index].manual_seed(seed)
        yield


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Return a NumPy copy of each tensor, such as those of a state dict."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    """Return a copy of each array as a CPU tensor."""
    return {name: torch.tensor(array, device="cpu") for name, array in arrays.items()}
