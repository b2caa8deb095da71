"""Finds the definition behind an activation that is passed as an argument."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from jax import Array

from jaxacts._src.activations.definition import Activation
from jaxacts._src.core.arguments import one_of
from jaxacts._src.core.settings import IMPLEMENTATION, SAVE

Function = Callable[..., Array]
ActivationLike = str | Function
_Public = TypeVar("_Public", bound=Function)

# Each elementwise function by name, and what makes its definition of the arguments after x.
ELEMENTWISE: dict[str, tuple[Function, Callable[..., Activation]]] = {}


_HUGGING_FACE_NAMES = (
    "gelu_10 gelu_accurate gelu_fast gelu_new gelu_python gelu_python_tanh gelu_pytorch_tanh "
    "hardswish laplace linear quick_gelu relu2 sqrtsoftplus"
)
# For names that only a model's config uses. The nearest jaxacts name may be another function.
NAME_HINTS = {
    name: f"That is Hugging Face's name: use jaxacts.compat.huggingface.ACT2FN[{name!r}]."
    for name in _HUGGING_FACE_NAMES.split()
}


def defined_by(define: Callable[..., Activation]) -> Callable[[_Public], _Public]:
    """Tells `gated` what a public function computes. The function itself stays as it is."""

    def register(function: _Public) -> _Public:
        ELEMENTWISE[function.__name__] = function, define
        return function

    return register


def identify(function: Function, *modules: str) -> tuple[str | None, dict[str, Any]]:
    """The name under which one of `modules` has this function, and the keywords of a partial."""
    if not callable(function):
        raise TypeError(f"activation must be a function or its name, not {function!r}")
    keywords: dict[str, Any] = {}
    while isinstance(function, functools.partial) and not function.args:
        keywords, function = function.keywords | keywords, function.func
    # The name alone proves nothing: jax.grad(jaxacts.gelu) is called gelu too.
    name = getattr(function, "__name__", "")
    is_known = any(vars(sys.modules[module]).get(name) is function for module in modules)
    return name if is_known else None, keywords


def find_activation(activation: ActivationLike) -> tuple[Activation | Function, dict[str, Any]]:
    """The definition, or the callable itself if it has none, and a partial's settings."""
    if isinstance(activation, str):
        activation = ELEMENTWISE[one_of("activation", activation, sorted(ELEMENTWISE), NAME_HINTS)][
            0
        ]
    name, keywords = identify(activation, "jaxacts", "jaxacts.reference", "jax.nn")
    if name not in ELEMENTWISE or keywords.get("bias") is not None:
        return activation, {}
    function, define = ELEMENTWISE[name]
    try:
        call = inspect.signature(function).bind(None, **keywords)
    except TypeError as error:
        raise TypeError(f"activation {name}: {error}") from None
    call.apply_defaults()
    settings = {s.name: s.parse(call.arguments[s.name]) for s in (SAVE, IMPLEMENTATION)}
    return define(*call.args[1:]).checked(), settings
