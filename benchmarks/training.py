"""Trains a small Llama and a small GPT-2 in bfloat16, with jax.nn and in every `save` mode.

They predict the bytes of the licence. Each seed gives all versions the same weights and batches.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import jax
import numpy as np
import optax
from jax import Array

import jaxacts
from benchmarks import report
from examples import language

BATCH, LENGTH, PARTS = 8, 32, 3  # A curve is reported as the means over this many parts.


def versions(*, is_llama: bool) -> dict[str, Callable[..., Array]]:
    plain, ours = (
        partial(language.loss, head_width=16),
        jaxacts.swiglu if is_llama else jaxacts.gelu,
    )
    exact = {s: partial(plain, activation=partial(ours, save=s)) for s in ("input", "output")}
    losses = exact | {"int8": jaxacts.optimize(plain, save="int8")}
    return {"jax.nn": plain} | {f'save="{save}"': loss for save, loss in losses.items()}


def curves(losses: dict[str, Any], steps: int, seeds: int, **sizes: Any) -> dict[str, np.ndarray]:
    """Each version's mean loss for each seed and each part of the steps."""
    text = np.frombuffer((report.ROOT / "LICENSE").read_bytes(), np.uint8).astype(np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(text, LENGTH + 1)
    optimizer = optax.adam(3e-3)

    def update(loss: Callable[..., Array], state: Any, tokens: Array) -> tuple[Any, Array]:
        value, gradients = jax.value_and_grad(loss)(state[0], tokens)
        change, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], change), moments), value

    @jax.jit  # In one program, the kernels that the versions share compile only once.
    def train(weights: Any, batches: Array) -> list[Array]:
        start = weights, optimizer.init(weights)
        return [jax.lax.scan(partial(update, loss), start, batches)[1] for loss in losses.values()]

    def of_seed(seed: int) -> list[np.ndarray]:
        batches = np.random.default_rng(seed).choice(windows, (steps, BATCH))
        values = np.asarray(train(language.initial(seed, **sizes), batches))
        return [part.mean(1) for part in np.array_split(values, PARTS, axis=1)]

    means = np.array(list(map(of_seed, range(seeds))))
    return {name: means[..., index] for index, name in enumerate(losses)}


def main() -> None:
    parser = report.parser(__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--implementation", choices=get_args(jaxacts.Implementation))
    arguments = parser.parse_args()
    if arguments.steps < PARTS or arguments.seeds < 2:
        parser.error(f"there must be at least {PARTS} steps and 2 seeds")
    rows = []
    for model, is_llama in (("Llama", True), ("GPT-2", False)):
        losses, sizes = versions(is_llama=is_llama), {"width": 64, "layers": 2}
        with jaxacts.options(implementation=arguments.implementation):
            found = curves(losses, arguments.steps, arguments.seeds, is_llama=is_llama, **sizes)
        for name, own in found.items():
            rows.append([f"{model}, {name}", *(f"{mean:.3f}" for mean in own.mean(0))])
            if name == "jax.nn":
                spread = (f"{each:.3f}" for each in own.std(0, ddof=1))
                rows.append([f"{model}, its standard deviation between seeds", *spread])
    parts = np.array_split(np.arange(1, arguments.steps + 1), PARTS)
    header = ["Mean loss over steps", *(f"{part[0]} to {part[-1]}" for part in parts)]
    report.show(report.table(header, rows), "int8.md", "training", arguments.update_docs)


if __name__ == "__main__":
    main()
