"""Whether PyTorch has to see a call. Such a call goes through an operator; see `cupymix/_operators`."""

import sys
from typing import Any


def is_traced(torch: Any) -> bool:
    """Whether tensors may stand for others, as under `torch.compile`, `torch.func` or a tracer."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
    )


def is_tracked(*values: Any) -> bool:
    """Whether any is a tensor that needs a gradient, or is being traced."""
    # Another thread may have only begun to import PyTorch.
    if (tensor_class := getattr(torch := sys.modules.get("torch"), "Tensor", None)) is None:
        return False
    has_tensor = False
    for value in values:
        if isinstance(value, tensor_class):
            if value.requires_grad and torch.is_grad_enabled():  # type: ignore[union-attr]
                return True
            has_tensor = True
    return has_tensor and is_traced(torch)
