"""Errors for the parameters of other libraries, which say what to pass here."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_OTHER_NAMES = {
    "sigma": "kernel=GaussianKernel(sigma=...)",
    "gamma": "kernel=GaussianKernel(sigma=(2 * gamma) ** -0.5)",
    "alpha": "penalty=alpha / len(X)",
    "C": "penalty=1 / (C * len(X))",
    "M": "n_components",
    "maxiter": "max_iter",
    "seed": "random_state",
}

Init = TypeVar("Init", bound=Callable[..., None])


def naming_mistakes(init: Init) -> Init:
    """Makes a constructor say what to pass in place of another library's parameter."""

    @functools.wraps(init)
    def checked(self: Any, *arguments: Any, **options: Any) -> None:
        for name in options.keys() & _OTHER_NAMES:
            raise TypeError(f"{type(self).__name__} has no parameter {name}; pass {_OTHER_NAMES[name]}")
        init(self, *arguments, **options)

    return cast(Init, checked)
