"""A function on tensors as a `torch.library` operator, which PyTorch can differentiate, compile and map."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from cupymix._arrays.operand import refuse_tangent
from cupymix._operators.addresses import are_ordinary, pytorchs_memory
from cupymix._operators.mapping import Axes, in_turn
from cupymix._operators.replays import with_replays

Function = Callable[..., Any]


def _save_nothing(ctx: Any, inputs: Any, output: Any) -> None:
    pass


def _no_derivative(*_: Any) -> NoReturn:
    raise RuntimeError(
        "cupymix has no second derivatives of distances or of an octree layer's weights; "
        "compute that term from differences of the rows, in PyTorch"
    )


class Operator:
    """The operator cupymix::`name`, as a decorator of the function that computes it.

    That function gets detached tensors, and returns new, contiguous ones. `keeps_memory` says that it allocates what
    outlasts the call, which then must not come from PyTorch: the pool of a CUDA graph may hold only tensors.
    Without `capturable`, the compiler keeps it out of its CUDA graphs.
    """

    def __init__(self, name: str, schema: str, *, keeps_memory: bool = False, capturable: bool = True) -> None:
        self._name, self._schema, self._keeps_memory = name, schema, keeps_memory
        has_tag = not capturable and hasattr(torch.Tag, "cudagraph_unsafe")  # from PyTorch 2.8
        self._tags = {"tags": (torch.Tag.cudagraph_unsafe,)} if has_tag else {}

    def computed_by(self, compute: Function) -> "Operator":
        def on_tensors(*arguments: Any) -> Any:
            plain = [each.detach() if getattr(each, "requires_grad", False) else each for each in arguments]
            if self._keeps_memory:
                return compute(*plain)
            with pytorchs_memory(arguments[0]):
                return compute(*plain)

        self._on_tensors = self._on_ordinary_tensors = on_tensors
        self._definition = torch.library.custom_op(
            f"cupymix::{self._name}", on_tensors, mutates_args=(), schema=self._schema, **self._tags
        )
        self._overload = getattr(torch.ops.cupymix, self._name).default
        self.set_vmap(lambda *_: None)
        self.set_gradient(_save_nothing, _no_derivative)
        return self

    def set_replay(self, pack: Function) -> None:
        """See `with_replays`."""
        self._on_ordinary_tensors = with_replays(self._on_tensors, pack)

    def set_fake(self, allocate: Function) -> None:
        """`allocate` takes the same arguments, and returns empty results."""
        self._definition.register_fake(allocate)

    def set_gradient(self, save: Function, backward: Function) -> None:
        """They are `setup_context` and `backward`, as in `torch.autograd.Function`."""
        self._definition.register_autograd(backward, setup_context=save)
        # The transforms of torch.func do not take a gradient that is registered with an operator.
        overload = self._overload
        methods = {"forward": lambda *arguments: overload(*arguments), "setup_context": save, "backward": backward}
        members = {"generate_vmap_rule": True, **{name: staticmethod(method) for name, method in methods.items()}}
        self._function: Any = type(f"cupymix_{self._name}", (torch.autograd.Function,), members)

        def forward(ctx: Any, *arguments: Any) -> Any:
            save(ctx, arguments, output := self._on_ordinary_tensors(*arguments))
            return output

        members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._eager: Any = type(f"cupymix_{self._name}", (torch.autograd.Function,), members)

    def set_vmap(self, as_one_call: Function) -> None:
        """as_one_call(size, axes, arguments) gives the arguments of a call that does all the work, or None.

        That call's results have the mapped axis first. Without one, a loop runs.
        """

        def rule(info: Any, axes: Axes, *arguments: Any) -> tuple[Any, int]:
            if (joined := as_one_call(info.batch_size, axes, arguments)) is None:
                return in_turn(self._overload, info.batch_size, axes, arguments), 0
            return self._overload(*joined), 0

        self._definition.register_vmap(rule)

    def __call__(self, *arguments: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:  # An operator would drop a tangent in silence.
            for each in arguments:
                if torch.is_tensor(each):
                    refuse_tangent("an argument", each, torch)
        if torch.compiler.is_compiling():
            return self._overload(*arguments)
        if torch._C._are_functorch_transforms_active():
            return self._function.apply(*arguments)
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        if not are_ordinary(tensors):
            return self._overload(*arguments)
        # With nothing to intercept the call, the dispatcher would only take longer than a small problem's kernels.
        is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        return self._eager.apply(*arguments) if is_recorded else self._on_ordinary_tensors(*arguments)


def uncompiled(function: Function, *arguments: Any) -> Any:
    """Calls a function as it is, which breaks a graph that is being compiled."""
    return torch.compiler.disable(function)(*arguments)
