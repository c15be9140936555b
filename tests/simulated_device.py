"""An accelerator that computes on the CPU but keeps CUDA's rules, so that GPU code paths run anywhere.

It refuses to mix devices, and counts the operations that would make the host wait. Importing this module
makes it torch's accelerator for good, so only a process of its own may do that.
"""

import traceback
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "simulated"
#: The line of source behind each wait so far.
waits = []


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16]


_setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)
# Autocast leaves its tensors as they are.
_autocast = torch.library.Library("_", "IMPL")
_autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")

COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
#: The host needs their results, or at least their sizes.
READ_BACK = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2}


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def dispatch(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    here = [tensor for tensor in tensors if isinstance(tensor, OnDevice)]
    target = kwargs.get("device") or (DEVICE if here else torch.device("cpu"))
    if not here and target.type != NAME:
        return operation(*args, **kwargs)
    packet = operation.overloadpacket
    mixed = here and any(not isinstance(tensor, OnDevice) and tensor.ndim for tensor in tensors)
    if packet in INDEXING:
        allowed = all(isinstance(tensor, OnDevice) for tensor in [args[0], *args[2:3]] if tensor.ndim)
    else:
        allowed = packet in COPIES
    if mixed and not allowed:
        raise RuntimeError(f"{operation} expected all tensors to be on the same device.")
    masked = packet in INDEXING and any(tensor.dtype == torch.bool for tensor in here[1:])
    crossing = packet is aten._to_copy and bool(here) != (target.type == NAME)
    if mixed or masked or crossing or packet in READ_BACK:
        waits.append(caller())

    on_host = kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {})
    host_args, on_host = tree_map_only(OnDevice, lambda tensor: tensor.host, (args, on_host))
    result = operation(*host_args, **on_host)
    if target.type != NAME or (packet is aten.copy_ and not isinstance(args[0], OnDevice)):
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(Tensor, OnDevice, result))


def caller():
    frame = next(
        frame
        for frame in reversed(traceback.extract_stack())
        if frame.filename != __file__ and "torch" not in Path(frame.filename).parts
    )
    return f"{Path(frame.filename).name}: {frame.line}"


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class Functions(TorchFunctionMode):
    """What torch does before it dispatches."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        device = torch.device(kwargs.get("device") or "cpu")
        if function in (torch.tensor, torch.as_tensor) and device.type == NAME:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if random := kwargs.get("generator"):
            drawn_on = args[0].device if isinstance(args[0], Tensor) else device
            if (drawn_on.type == NAME) != random.simulated:
                raise RuntimeError(f"{function.__name__} got a generator of another device.")
        return function(*args, **kwargs)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.simulated = torch.device(device).type == NAME
        return generator


@contextmanager
def in_use():
    with patch("torch.Generator", Generator), Functions(), Operations():
        yield
