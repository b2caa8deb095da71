"""What XLA puts around jaxacts's calls in training steps compiled for an H100.

It lists the operations that only move, transpose or convert a large operand or result of a call,
counts the calls that are inside a command buffer (a CUDA graph), and tries input-output aliasing.
"""

from functools import partial
from typing import Any
from unittest import mock

import jax

import jaxacts
from devtools import h100, models, report
from devtools.hlo import calls_in_command_buffers, moves_beside_calls
from examples import gpt2


def steps() -> dict[str, models.Step]:
    gelu = partial(jaxacts.gelu, save="output")
    return {
        "gelu MLP, unrolled": models.mlp(gelu, models.SIZE, scan=False),
        "gelu MLP, under scan": models.mlp(gelu, models.SIZE, scan=True),
        "SwiGLU MLP, unrolled": models.mlp(
            jaxacts.swiglu, models.GATED_SIZE, scan=False, gated=True
        ),
        "SwiGLU MLP, under scan": models.mlp(
            jaxacts.swiglu, models.GATED_SIZE, scan=True, gated=True
        ),
        "GPT-2 small, under scan": models.gpt2_small(gpt2.JAXACTS),
    }


def aliased_scratch(step: models.Step, direction: str) -> float:
    """With each call's first result written over its last operand of the same type."""
    plain = jax.ffi.ffi_lowering

    def aliasing(target: str, **options: Any) -> Any:
        def lower(ctx: Any, *operands: Any, **attributes: Any) -> Any:
            alike = [i for i, aval in enumerate(ctx.avals_in) if aval == ctx.avals_out[0]]
            aliases = {alike[-1]: 0} if alike and direction in target else {}
            return plain(target, operand_output_aliases=aliases, **options)(
                ctx, *operands, **attributes
            )

        return lower

    jax.clear_caches()
    with mock.patch.object(jax.ffi, "ffi_lowering", aliasing):
        scratch = models.on_h100(step)
    jax.clear_caches()
    return scratch


def main() -> None:
    update = report.parser(__doc__).parse_args().update_docs
    rows = []
    for name, step in steps().items():
        print(f"Compiling {name} with JAX {jax.__version__}...", flush=True)
        inside, total, compiled = calls_in_command_buffers(step)
        moves = sorted(moves_beside_calls(compiled.as_text() or "").items())
        scratch = [
            h100.scratch_bytes(compiled) / 2**20,
            *(aliased_scratch(step, d) for d in ("forward", "backward")),
        ]
        listed = ", ".join(f"{count} {kind}" for kind, count in moves) or "none"
        rows.append([name, listed, f"{inside} of {total}", *(f"{size:.0f}" for size in scratch)])
    header = [
        "step",
        "data moved beside the calls",
        "calls in a command buffer",
        "scratch, MiB",
        "aliased forward",
        "aliased backward",
    ]
    report.show(report.table(header, rows), "performance.md", "xla", update)


if __name__ == "__main__":
    main()
