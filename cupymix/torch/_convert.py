"""From ocnn's layers to ours."""

import sys
import warnings
from typing import Any

import torch
from torch.nn.utils import parametrize

from cupymix.torch._modules import OctreeConv, OctreeDeconv


def _uses_tf32(layer: Any, ocnn: Any) -> bool:
    by_triton = type(layer) is ocnn.OctreeConvTriton or (type(layer) is ocnn.OctreeConv and layer.method == "triton")
    if by_triton:
        return bool(getattr(sys.modules.get("ocnn.nn.kernels.config"), "allow_tf32", True))
    return bool(torch.backends.cuda.matmul.allow_tf32)


def _kinds(ocnn: Any) -> dict[type, type[OctreeConv]]:
    """Our class for each of ocnn's."""
    if not hasattr(ocnn, "OctreeConvTriton"):
        raise ImportError('convert needs ocnn 2.3 or later; run pip install "ocnn>=2.3"')
    return {ocnn.OctreeConv: OctreeConv, ocnn.OctreeConvTriton: OctreeConv, ocnn.OctreeDeconv: OctreeDeconv}


def _obstacle(layer: Any) -> str | None:
    """Why a layer does more than our own would with its parameters."""
    if parametrize.is_parametrized(layer) or not all(
        each is None or isinstance(each, torch.nn.Parameter) for each in (layer.weights, layer.bias)
    ):
        return "its weights are computed, as under prune or weight_norm; remove that first"
    if layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return "it has hooks; register them after convert"
    return None


def _equivalent(name: str, layer: Any, allow_tf32: bool | None) -> Any:
    """None for any other module. A subclass may do something else, so it is one of those."""
    if not (ocnn := sys.modules.get("ocnn.nn")):
        return None
    if not (kind := _kinds(ocnn).get(parametrize.type_before_parametrizations(layer))):
        return None
    if obstacle := _obstacle(layer):
        warnings.warn(f"convert left ocnn's layer {name or 'model'} as it is, because {obstacle}", stacklevel=3)
        return None
    shape = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, layer.nempty
    with torch.device("meta"):  # Its own weights are dropped, so they should use no memory or random numbers.
        ours = kind(
            *shape, use_bias=layer.use_bias, allow_tf32=_uses_tf32(layer, ocnn) if allow_tf32 is None else allow_tf32
        )
    ours.weights, ours.bias = layer.weights, layer.bias
    return ours.train(layer.training)


def convert(model: Any, *, allow_tf32: bool | None = None) -> Any:
    """Replaces each of ocnn's octree convolutions and deconvolutions by ours, which shares its parameters.

    A layer that has hooks, or whose weights are computed, as under `prune`, is left as it is, with a warning.

    Args:
        allow_tf32: None keeps each layer's precision.

    Returns:
        The model, changed in place; or its replacement, if it is itself such a layer.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
    # All are made before any is put in, so that an error changes nothing. A layer that is used twice stays one.
    replacements = {}
    for name, module in model.named_modules():
        if (ours := _equivalent(name, module, allow_tf32)) is not None:
            replacements[module] = ours
    for module in list(model.modules()):
        for name, child in module._modules.items():
            if child in replacements:
                setattr(module, name, replacements[child])
    return replacements.get(model, model)
