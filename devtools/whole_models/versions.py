"""The versions of each model that are compared: the columns of `make models`."""

from collections.abc import Callable

import jaxacts
from devtools.models import Step
from devtools.whole_models.model import Model


def _optimized(model: Model, tiny: bool) -> Step:
    plain = model.step(tiny=tiny)
    return plain._replace(loss=jaxacts.optimize(plain.loss))


# Each column makes its step from a model, and whether that is to be tiny.
COLUMNS: dict[str, Callable[[Model, bool], Step]] = {
    "jax.nn": lambda model, tiny: model.step(tiny=tiny),
    "jax.checkpoint": lambda model, tiny: model.step(model.checkpointed, tiny=tiny),
    "jaxacts, swapped in": lambda model, tiny: model.step(model.swapped, tiny=tiny),
    "jaxacts, edited": lambda model, tiny: model.step(model.edited, tiny=tiny),
    "jaxacts.optimize": _optimized,
}


def versions(model: Model, *, tiny: bool = False) -> dict[str, Step]:
    return {column: build(model, tiny) for column, build in COLUMNS.items()}
