"""The command line and the training loop of the examples that train on a text file."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from huggingface_hub import hf_hub_download
from jax import Array
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from examples.gpt2 import from_hugging_face

REPOSITORY = "openai-community/gpt2"


def read_command_line(description: str | None, batch: int) -> tuple[int, Iterator[np.ndarray]]:
    """The number of steps, and batches of random windows of the text's tokens."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=batch)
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
    return arguments.steps, (random.choice(windows, arguments.batch) for _ in itertools.count())


def checkpoint(repository: str, layers: int) -> Any:
    tensors = load_file(hf_hub_download(repository, "model.safetensors"))
    named = {name.removeprefix("transformer."): array for name, array in tensors.items()}
    return jax.device_put(from_hugging_face(named, layers))


def train(
    loss: Callable[..., Any], variables: Any, steps: int, batches: Iterator[Any], *frozen: Any
) -> Any:
    """Minimises loss(variables, batch, *frozen) with Adam."""
    optimizer = optax.adam(5e-5)

    def step(
        variables: Any, state: optax.OptState, *rest: Any
    ) -> tuple[Any, optax.OptState, Array]:
        value, gradients = jax.value_and_grad(loss)(variables, *rest)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state, value

    jitted, state = jax.jit(step, donate_argnums=(0, 1)), optimizer.init(variables)
    for number in range(1, steps + 1):
        variables, state, value = jitted(variables, state, next(batches), *frozen)
        print(f"step {number:3}  loss {value:.4f}", flush=True)
    return variables
