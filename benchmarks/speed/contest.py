"""Checks and then times one workload in each framework."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import jaxacts
from benchmarks.speed import workloads
from benchmarks.speed.timing import Timer, in_turn, jax_timer, torch_timer
from benchmarks.speed.workloads import Workload
from jaxacts._src.lowering import in_place

Record = dict[str, Any]


class Rules(NamedTuple):
    implementation: str
    pytorch: tuple[str, ...]  # Of "eager" and "compiled".
    jax_nn: bool
    rounds: int
    together: bool  # Whether forward and backward are timed as one program, or each alone.


class Entry(NamedTuple):
    name: str
    results: list[Any]  # y, and then the gradients.
    timers: dict[str, Timer]  # By pass: "forward" and "backward", or else "together".


def total_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _value_and_gradients(function: Callable[..., Array], dy: Array, *args: Array) -> list[Array]:
    y, pullback = jax.vjp(function, *args)
    return [y, *pullback(dy)]


def _value_and_small_residuals(function: Callable[..., Array], *args: Array) -> list[Array]:
    """With the mask or the row sums that training would write, but no copy of x or y."""
    y, pullback = jax.vjp(function, *args)
    shapes = [array.shape for array in (y, *args)]
    residuals = jax.tree.leaves(pullback)
    return [y, *(leaf for leaf in residuals if leaf.shape not in shapes and leaf.dtype != bool)]


def _jax_entries(
    workload: Workload, inputs: list[Array], dy: Array, rules: Rules, timer: Callable[..., Timer]
) -> Iterator[Entry]:
    for save in workload.saves:
        ours = partial(workload.ours, jaxacts, save=save, implementation=rules.implementation)
        y, pullback = jax.vjp(ours, *inputs)
        if rules.together:
            timers = {"together": timer(partial(_value_and_gradients, ours), dy, *inputs)}
        else:
            timers = {
                "forward": timer(partial(_value_and_small_residuals, ours), *inputs),
                "backward": timer(lambda pullback, dy: pullback(dy), pullback, dy),
            }
        yield Entry(f"jaxacts, save={save}", [y, *pullback(dy)], timers)
    if rules.jax_nn and (theirs := workload.jax_nn):
        both = partial(_value_and_gradients, theirs)
        if rules.together:
            timers = {"together": timer(both, dy, *inputs)}
        else:
            # From the inputs in one fusion, which is quicker than reading its several residuals.
            backward = timer(lambda *args: both(*args)[1:], dy, *inputs)
            timers = {"forward": timer(theirs, *inputs), "backward": backward}
        yield Entry("jax.nn", jax.jit(both)(dy, *inputs), timers)


def _torch_entry(
    workload: Workload, inputs: list[Array], dy: Array, mode: str, together: bool
) -> Entry:
    import torch
    import torch._functorch.config

    torch._functorch.config.donated_buffer = False  # The backward pass runs more than once.
    # Otherwise its cache on disk hands code for AVX-512 to a run with AVX2, which then crashes.
    torch.compiler.config.cache_key_tag = torch.backends.cpu.get_cpu_capability()
    torch.compiler.reset()
    *tensors, cotangent = (torch.from_dlpack(array).clone() for array in (*inputs, dy))
    tensors = [tensor.requires_grad_() for tensor in tensors]

    def eager(*args: Any) -> Any:
        assert workload.pytorch is not None
        return workload.pytorch(torch.nn.functional, *args)

    function = torch.compile(eager, dynamic=False) if mode == "compiled" else eager
    y = function(*tensors)
    backward = partial(torch.autograd.grad, y, tensors, cotangent, retain_graph=True)
    results = [result.detach().float().cpu().numpy() for result in (y, *backward())]
    calls: dict[str, Callable[[], Any]] = (
        {"together": lambda: torch.autograd.grad(function(*tensors), tensors, cotangent)}
        if together
        else {"forward": partial(function, *tensors), "backward": backward}
    )
    timers = {name: torch_timer(call, y.is_cuda) for name, call in calls.items()}
    return Entry(f"PyTorch, {mode}", results, timers)


@jax.jit
def _distance(got: list[Array], want: list[Array]) -> Array:
    pairs = zip(got, want, strict=True)
    return jnp.stack(
        [jnp.linalg.norm((a - b).ravel()) / jnp.linalg.norm(b.ravel()) for a, b in pairs]
    ).max()


@in_place.switched_off()  # Every call must leave its operands for the next.
def run_workload(workload: Workload, dtype: str, rules: Rules) -> Record:
    keys = iter(jax.random.split(jax.random.key(0), len(workload.shapes) + 1))
    inputs = [jax.random.normal(next(keys), shape, dtype) for shape in workload.shapes]
    if workload.name in ("log", "log1mexp", "sqrt", "reciprocal"):
        inputs = [jnp.abs(x) + 0.1 for x in inputs]
    y = jax.eval_shape(workloads.reference(workload), *inputs)
    dy = jax.random.normal(next(keys), y.shape, y.dtype)

    @jax.jit
    def exact(dy: Array, *args: Array) -> list[Array]:
        wide = (array.astype(jnp.float32) for array in (dy, *args))
        return _value_and_gradients(workloads.reference(workload), *wide)

    # A chain's results all stay in memory.
    chain = (
        min(100, max(2, (1 << 29) // total_bytes(inputs))) if rules.implementation == "cuda" else 1
    )
    timer = partial(jax_timer, chain=chain)
    entries = list(_jax_entries(workload, inputs, dy, rules, timer))
    entries += [
        _torch_entry(workload, inputs, dy, mode, rules.together)
        for mode in rules.pytorch
        if workload.pytorch
    ]
    want = exact(dy, *inputs)
    errors = {entry.name: float(_distance(entry.results, want)) for entry in entries}
    # Only a gross error counts here. The tests hold the accuracy contract.
    right = [
        entry for entry in entries if errors[entry.name] < (1e-3 if dtype == "float32" else 5e-2)
    ]

    # The least that each direction must move, and a copy that moves as much.
    moved = {"forward": total_bytes([inputs, dy]), "backward": total_bytes([inputs, inputs, dy])}
    if rules.together:
        moved = {"together": sum(moved.values())}
    timers = {(e.name, direction): e.timers[direction] for e in right for direction in moved}
    # XLA's CPU code reads each line of a result before it writes it, and our relu does not.
    is_cpu = rules.implementation == "cpu"
    copy = partial(jaxacts.relu, implementation="cpu") if is_cpu else jnp.negative
    for direction, size in moved.items():
        timers["copy", direction] = timer(copy, jnp.ones(math.ceil(size / 8), jnp.float32))
    seconds: dict[str, dict[str, float]] = {}
    for (name, direction), value in in_turn(timers, rules.rounds).items():
        seconds.setdefault(name, {})[direction] = value
    wrong = {name: error for name, error in errors.items() if name not in seconds}
    return {
        "name": workload.name,
        "default": f"jaxacts, save={workload.saves[0]}",
        "dtype": dtype,
        "shape": workload.shapes[0],
        "bytes": moved,
        "seconds": seconds,
        "wrong": wrong,
    }
