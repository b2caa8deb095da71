"""Makes Shardy split a call's arrays of one type alike, as it would an elementwise operation's.

It passes shardings through elementwise operations before it looks at matmuls and custom calls. So
where a matmul has a choice, as under sequence parallelism, it could split the matmul's result in
another way than the call's other arrays, and then exchange it.
"""

import jax
import numpy as np

from jaxacts._src.internals import ir, mlir, sdy, stablehlo
from jaxacts._src.lowering.hlo import shape_of

_NO_DIRECTION = 0  # Of sdy.PropagationDirection.


class Ties:
    def __init__(self, automatic_devices: int) -> None:
        self._is_needed = automatic_devices > 1 and jax.config.values["jax_use_shardy_partitioner"]
        self._firsts: dict[ir.Type, ir.Value] = {}

    def __call__(self, value: ir.Value) -> ir.Value:
        """The same array, tied to the first one of its type."""
        if not self._is_needed or (first := self._firsts.setdefault(value.type, value)) is value:
            return value
        # XLA sees the constant only once the program is split, and then drops the select.
        direction = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _NO_DIRECTION)
        always = sdy.PropagationBarrierOp(mlir.ir_constant(np.True_), direction).result
        flags = ir.RankedTensorType.get(shape_of(value), ir.IntegerType.get_signless(1))
        return stablehlo.select(stablehlo.broadcast_in_dim(flags, always, []), value, first)
