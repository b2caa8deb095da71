"""Reports on the sm_90 machine code of the installed kernels. These are counts, not timings.

For an elementwise kernel, the main path is what a thread executes to map its 16-byte packs: the
loop over rows where there is one, and otherwise everything from the kernel's entry to its exit. For
the softmax family the count is of the whole kernel, branches not taken included.
"""

from benchmarks.sass import Kernel, read_kernels
from devtools import report

# XLA's instructions per bfloat16 element for jax.nn in JAX 0.12.1, forward and backward.
XLA = {
    "Relu": (4, 7), "Sigmoid": (27, 31), "Tanh": (28, 33), "Silu": (28, 34), "GeluTanh": (34, 46),
    "GeluErf": (37, 51), "Softplus": (46, 29), "Mish": (71, 94),
}  # fmt: skip


def headline(kernels: list[Kernel]) -> str:
    counts = {
        (k.function, k.kind): f"{k.per_element:.1f}" for k in kernels if k.type == "__nv_bfloat16"
    }
    header = [
        "bfloat16",
        "forward",
        "with the mask",
        "XLA forward",
        "backward from x",
        "from y",
        "XLA backward",
    ]
    rows = [
        [
            name,
            counts[name, "Forward"],
            counts.get((name, "ForwardWithMask"), ""),
            forward,
            counts[name, "BackwardFromInput"],
            counts.get((name, "BackwardFromOutput")) or counts[name, "BackwardFromMask"],
            backward,
        ]
        for name, (forward, backward) in XLA.items()
    ]
    return report.table(header, rows)


def main() -> None:
    update = report.parser(__doc__).parse_args().update_docs
    kernels = read_kernels()
    header = [
        "function",
        "pass",
        "type",
        "instructions",
        "load bytes",
        "store bytes",
        "registers",
        "spill bytes",
    ]
    rows = (
        [
            k.function,
            k.kind,
            k.type,
            f"{k.per_element:.1f} per element"
            if k.is_elementwise
            else f"{k.per_element:.0f} in all",
            *(", ".join(map(str, sorted(set(widths)))) for widths in (k.loads, k.stores)),
            k.registers,
            k.stack_bytes,
        ]
        for k in kernels
    )
    print(report.table(header, rows))
    report.show(headline(kernels), "performance.md", "instructions", update)


if __name__ == "__main__":
    main()
