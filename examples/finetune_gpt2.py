"""Fine-tunes openai-community/gpt2 on a text file, with jaxacts's gelu, softmax and loss.

It first compares the loss and gradients with those of the same model on jax.nn and optax.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from huggingface_hub import hf_hub_download
from jax import Array
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from examples.gpt2 import GPT2, JAX_NN, JAXACTS, Config, from_hugging_face, relative_distance

REPOSITORY = "openai-community/gpt2"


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence, up to 1024")
    arguments = parser.parse_args()
    if arguments.batch < 1 or not 1 <= arguments.length <= 1024:
        parser.error("--batch must be at least 1, and --length from 1 to 1024")
    try:
        text = arguments.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {arguments.text} as UTF-8 text: {error}")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    tokens = np.array(tokenizer.encode(text).ids, np.int32)
    if len(tokens) <= arguments.length:
        parser.error(
            f"{arguments.text} has {len(tokens)} tokens, but --length needs {arguments.length + 1}"
        )
    windows = np.lib.stride_tricks.sliding_window_view(tokens, arguments.length + 1)
    random = np.random.default_rng(0)
    model = GPT2(Config(JAXACTS))
    tensors = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    variables = jax.device_put(from_hugging_face(tensors, model.config.layers))
    probe = random.choice(windows, arguments.batch)
    compare(variables, probe)

    optimizer = optax.adam(5e-5)
    state = optimizer.init(variables)

    def step(
        variables: Any, state: optax.OptState, batch: Array
    ) -> tuple[Any, optax.OptState, Array]:
        loss, gradients = jax.value_and_grad(model.apply)(variables, batch)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state, loss

    jitted = jax.jit(step, donate_argnums=(0, 1))
    for number in range(1, arguments.steps + 1):
        variables, state, loss = jitted(variables, state, random.choice(windows, arguments.batch))
        print(f"step {number:3}  loss {loss:.4f}", flush=True)
    print(f"The loss on the compared batch is now {jax.jit(model.apply)(variables, probe):.4f}.")


if __name__ == "__main__":
    main()
