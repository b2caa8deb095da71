"""What a pattern offers, and how it registers. CONTRIBUTING.md has the recipe."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxacts._src.rewrite.graph import Node, Value
from jaxacts._src.rewrite.surroundings import Surroundings


@dataclass(eq=False, frozen=True)
class Candidate:
    """Another way to compute some values of a graph from others. All sizes are in bytes."""

    found: str  # What the original is, for `explain`.
    outputs: tuple[Value, ...]
    inputs: Mapping[str, Value] = field(default_factory=dict)
    # Takes the inputs by name, and gives one array or a list. Its calls follow `save` and the
    # implementation, and its results are converted to the outputs' types.
    compute: Callable[..., Any] | None = None
    call: str = ""  # How `explain` writes that: a name, which is followed by the inputs' names
    keywords: Mapping[str, Any] = field(default_factory=dict)  # and by these.
    obstacle: str = ""  # Without `compute`: why the place stays.
    save: str | None = None
    is_kernel: bool = False  # Whether XLA cannot fuse into it. Otherwise it runs the reference.
    is_unfused_on_cpu: bool = False  # Whether XLA stores parts of the original there in any case.
    keeps: tuple[Value, ...] = ()  # The inputs and outputs that its backward pass reads.
    extra: int = 0  # What else it keeps, such as a mask.
    working: int = 0  # What else it needs while it runs, beyond what the original does.
    moves: int = 0  # What else it reads and writes, likewise.
    flops: int = 0  # Of the matmuls that it adds.
    is_repeated: bool = False  # Whether a loop's checkpoint can compute it again, and keep nothing.
    rounds: tuple[Value, ...] = ()  # Inputs that it keeps in `extra`. It keeps the others whole.
    in_inference: bool = False  # Whether it also replaces what is not differentiated.
    # Whether `compute` depends only on the nodes that it replaces. Equal layers then share a trace.
    is_local: bool = False
    companions: tuple["Candidate", ...] = ()  # Changes elsewhere that go with it.

    @property
    def size(self) -> int:
        return max(value.bytes for value in (*self.inputs.values(), *self.outputs))

    @property
    def is_trade(self) -> bool:
        """Whether it gives arithmetic or accuracy for memory, and so may move more bytes too."""
        return bool(self.flops or self.rounds)


Pattern = Callable[[Node, Surroundings], Iterable[Candidate]]
PATTERNS: dict[str, list[Pattern]] = {}


def pattern(*primitives: str) -> Callable[[Pattern], Pattern]:
    """Registers a function that yields the candidates at each node of these primitives."""

    def register(function: Pattern) -> Pattern:
        for name in primitives:
            PATTERNS.setdefault(name, []).append(function)
        return function

    return register
