"""Fine-tunes openai-community/gpt2 on a text file, with jaxacts's gelu, softmax and loss.

It first compares the loss and gradients with those of the same model on jax.nn and optax.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from examples.gpt2 import GPT2, JAX_NN, JAXACTS, Config, relative_distance
from examples.texts import REPOSITORY, checkpoint, read_command_line, train


def compare(variables: Any, tokens: np.ndarray) -> None:
    def loss_and_gradients(config: Config) -> tuple[Array, Any]:
        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.value_and_grad(GPT2(config).apply))(variables, tokens)

    baseline = loss_and_gradients(Config(JAX_NN))
    print(f"Relative distance from jax.nn and optax in float32, whose loss is {baseline[0]:.4f}:")
    for name, config in {
        "jaxacts, float32": Config(JAXACTS),
        "jaxacts, bfloat16": Config(JAXACTS, jnp.bfloat16),
        "jax.nn, bfloat16": Config(JAX_NN, jnp.bfloat16),
    }.items():
        loss, gradients = map(relative_distance, loss_and_gradients(config), baseline)
        print(f"  {name:18} loss {loss:.1e}  gradients {gradients:.1e}", flush=True)


def main() -> None:
    steps, batches = read_command_line(__doc__, batch=2)
    model = GPT2(Config(JAXACTS))
    variables, probe = checkpoint(REPOSITORY, model.config.layers), next(batches)
    compare(variables, probe)
    variables = train(model.apply, variables, steps, batches)
    print(f"The loss on the compared batch is now {jax.jit(model.apply)(variables, probe):.4f}.")


if __name__ == "__main__":
    main()
