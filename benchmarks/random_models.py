"""Whether `optimize` makes any of many random models worse, compiled for H100s or the CPU.

A model is worse if its scratch memory or its bytes grow by more than 2%, or if it gains a
collective. The command fails if either grows by more than 5%. A model whose program
`optimize` leaves exactly as it was is only lowered.
"""

import argparse
import sys

import jax
import numpy as np

from benchmarks import report
from models.assembled import random_recipe
from models.costs import PROMISED, outcome

TOLERATED = 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(200), help="default: 0 to 199"
    )
    parser.add_argument("--platform", type=str.lower, choices=["cuda", "cpu"], default="cuda")
    arguments, outcomes = parser.parse_args(), []
    jax.config.update("jax_num_cpu_devices", 8)
    print(f"Compiling {len(arguments.seeds)} models with JAX {jax.__version__}...")
    for seed in arguments.seeds:
        outcomes.append(own := outcome(seed, arguments.platform))
        details = f"\n    {random_recipe(seed)}" if own.exceeds(PROMISED) else ""
        print(
            f"{seed}: {own.scratch:.3f} / {own.moved:.3f} / {own.collectives:+}{details}",
            flush=True,
        )
        jax.clear_caches()
    ratios = np.array(outcomes)[:, :2].T
    rows = (
        [
            name,
            f"{np.exp(np.log(own).mean()):.2f}",
            f"{own.max():.3f}",
            *(int(n.sum()) for n in (own < 0.95, own > PROMISED, own > TOLERATED)),
        ]
        for name, own in zip(["Scratch", "Bytes moved"], ratios, strict=True)
    )
    header = [
        f"{len(outcomes)} random models",
        "Geometric mean",
        "Worst",
        "Below 0.95",
        "Above 1.02",
        "Above 1.05",
    ]
    gained = f"Models that gained a collective: {sum(each.collectives > 0 for each in outcomes)}."
    print(f"\n{report.table(header, rows)}\n\n{gained}")
    if any(each.exceeds(TOLERATED) for each in outcomes):
        sys.exit("optimize made a model worse.")


if __name__ == "__main__":
    main()
