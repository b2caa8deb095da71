"""Distils openai-community/gpt2 into distilbert/distilgpt2 on a text file.

The models and the loss are plain JAX, and `jaxacts.optimize` is the only call of jaxacts. The first
step is compared with the same step without it.
"""

from functools import partial
from typing import Any

import jax

import jaxacts
from examples.gpt2 import GPT2, JAX_NN, Config, distillation_loss, relative_distance
from examples.texts import REPOSITORY, checkpoint, read_command_line, train

STUDENT, TEACHER = GPT2(Config(JAX_NN, layers=6)), GPT2(Config(JAX_NN))
_TOLERANCE = 1e-3


def compare(loss: Any, *arguments: Any) -> None:
    results = []
    for name, function in {"original": loss, "optimized": jaxacts.optimize(loss)}.items():
        with jax.default_matmul_precision("highest"):
            step: Any = jax.jit(jax.value_and_grad(function)).lower(*arguments).compile()
        results.append(step(*arguments))
        scratch = step.memory_analysis().temp_size_in_bytes / 2**20
        print(f"{name:10} loss {results[-1][0]:.6f}  scratch {scratch:.0f} MiB", flush=True)
    distances = list(map(relative_distance, results[1], results[0]))
    print("Relative distance of the losses {:.1e}, and of the gradients {:.1e}".format(*distances))
    if not all(distance < _TOLERANCE for distance in distances):
        raise SystemExit("The optimized step differs from the original.")


def main() -> None:
    steps, batches = read_command_line(__doc__, batch=6)
    student = checkpoint("distilbert/distilgpt2", STUDENT.config.layers)
    teacher, probe = checkpoint(REPOSITORY, TEACHER.config.layers), next(batches)
    loss = partial(distillation_loss, STUDENT, TEACHER)
    print(jaxacts.explain(loss, student, probe, teacher))
    compare(loss, student, probe, teacher)
    optimized = jaxacts.optimize(loss)
    student = train(optimized, student, steps, batches, teacher)
    final = jax.jit(optimized)(student, probe, teacher)
    print(f"The loss on the compared batch is now {final:.4f}.")


if __name__ == "__main__":
    main()
