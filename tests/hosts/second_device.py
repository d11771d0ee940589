"""A second device with no hardware. Its tensors hold CPU data, name another device, and mix with no others."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("xla")
CPU = torch.device("cpu")
# As on a GPU, these take a tensor from the CPU: as the source of a copy, or as an index.
CROSSING = ("copy_", "__getitem__", "__setitem__")


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def _placed(result, device):
    kind = Elsewhere if device == DEVICE else torch.Tensor
    if isinstance(result, torch.Size):
        return result
    return tree_map_only(torch.Tensor, lambda x: x if type(x) is kind else x.as_subclass(kind), result)


def _device_of(value):
    if isinstance(value, torch.Tensor):
        return DEVICE if isinstance(value, Elsewhere) else CPU
    return torch.device(value) if isinstance(value, torch.device) or value in ("cpu", DEVICE.type) else None


def _on_cpu(value):
    return CPU if not torch.is_tensor(value) and _device_of(value) else value


class SecondDevice(TorchFunctionMode):
    """While this is entered, tensors can be made on `DEVICE`, and moved to and from it."""

    def __torch_function__(self, func, _, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        homes = {_device_of(tensor) for tensor in tensors if tensor.ndim or isinstance(tensor, Elsewhere)}
        if func == torch.Tensor.device.__get__:
            return _device_of(args[0])
        if name == "to":
            target = next(filter(None, map(_device_of, [*args[1:], kwargs.get("device"), args[0]])))
            return _placed(func(*map(_on_cpu, args), **{key: _on_cpu(x) for key, x in kwargs.items()}), target)
        if name == "cpu":
            return _placed(args[0], CPU)
        if DEVICE in homes and name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a tensor on {DEVICE} to numpy")
        if len(homes) > 1 and not (name == "copy_" or (name in CROSSING and isinstance(args[0], Elsewhere))):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        if target := _device_of(kwargs.get("device")):
            return _placed(func(*args, **{**kwargs, "device": CPU}), target)
        result = func(*args, **kwargs)
        return _placed(result, DEVICE) if DEVICE in homes and name != "copy_" else result


def hosted(network):
    """As a network whose weights are on the device: all that it takes must be there, and all that it gives is."""

    def run(*args, **kwargs):
        strays = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and not isinstance(x, Elsewhere)]
        if strays:
            raise RuntimeError("a network was given a tensor from the CPU")
        with torch._C.DisableTorchFunction():
            args, kwargs = _placed((args, kwargs), CPU)
            return _placed(network(*args, **kwargs), DEVICE)

    return run
