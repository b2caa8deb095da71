"""A form's sum, maximum and argmax over the classes, as expressions in statistics."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxacts._src.loss.statistics import EVEN_TARGET
from jaxacts._src.rewrite.head import lazy
from jaxacts._src.rewrite.head.forms import (
    ONE,
    Choice,
    Factor,
    Form,
    Labels,
    Monomial,
    require,
    row_of,
)
from jaxacts._src.rewrite.head.frames import Frame
from jaxacts._src.rewrite.head.lazy import Expression
from jaxacts._src.rewrite.head.single_pass import Mask, Statistic


def as_class(indices: Any, classes: int) -> Array:
    """int32, with −1 for what is no class. A cast alone could wrap that into range."""
    indices = jnp.asarray(indices)
    last = min(classes - 1, np.iinfo(indices.dtype).max)
    return jnp.where((indices >= 0) & (indices <= last), indices.astype(jnp.int32), -1)


def _has_flag(flag: bool, classes: Array, flags: Array) -> Array:
    is_explicit = any(any(jax.typeof(each).sharding.spec) for each in (classes, flags))
    sharding = jax.typeof(classes).sharding if is_explicit else None
    return (classes >= 0) & (jnp.asarray(flags).at[classes].get(out_sharding=sharding) == flag)


def _first(flag: bool, flags: Array) -> Array:
    return jnp.argmax(flags == flag)


def _if_there(is_there: Array, coefficient: Any) -> Array:
    """It may be infinite where the label is not. Unlike a program's `where`, it hides no value."""
    return jnp.where(is_there, coefficient, 0.0)


class Reductions:
    def __init__(self) -> None:
        self._labels: dict[tuple[Labels, Frame], tuple[Expression, Expression]] = {}

    def _located(self, labels: Labels, frame: Frame) -> tuple[Expression, Expression]:
        """The classes in this frame, and for the matmul's rows. One pass serves equal labels."""
        if (labels, frame) not in self._labels:
            here = lazy.lazy(partial(as_class, classes=frame.classes), labels.indices)
            self._labels[labels, frame] = here, frame.displaced(here, -1)
        return self._labels[labels, frame]

    def _is_on_side(self, labels: Labels, form: Form, *, inside: bool) -> Expression:
        assert form.frame is not None
        here = self._located(labels, form.frame)[0]
        if form.mask is None or form.mask.vector is None:
            return lazy.apply("greater_equal", here, 0)
        return lazy.lazy(partial(_has_flag, form.mask.flag == inside), here, form.mask.vector)

    def read(
        self, name: str, factor: Factor, frame: Frame, labels: Labels | None = None, **more: Any
    ) -> Expression:
        located = labels and self._located(labels, frame)[1]
        number = frame.placed(Statistic(name, factor.source, labels=located, **more).number())
        return lazy.stopped(number) if factor.is_stopped else number

    def _sum_over(
        self, monomial: Monomial, form: Form, left_out: Labels | None, *, inside: bool
    ) -> Expression:
        (weight, gap), frame = monomial, form.frame
        assert frame is not None
        if weight and gap:
            # One sum cannot stop the gradient of only one of its live factors.
            require(len({each.is_stopped for each in (weight, gap) if each.source.is_live}) < 2)
            require(left_out is None)
            weight = weight._replace(is_stopped=weight.is_stopped or gap.is_stopped)
            return self.read("weighted", weight, frame, rate=weight.rate, other=gap.source)
        if weight:
            name = "others" if left_out else "total"
            return self.read(name, weight, frame, left_out, rate=weight.rate)
        if gap:
            return self.read("other_gaps" if left_out else "spread", gap, frame, left_out)
        is_there = left_out is not None and self._is_on_side(left_out, form, inside=inside)
        return lazy.add(_count(form.mask, frame, inside=inside), lazy.where(is_there, -1.0, 0.0))

    def parts(
        self, monomial: Monomial, choice: Choice, form: Form, *, inside: bool, may_overlap: bool
    ) -> Iterator[tuple[Expression, Expression]]:
        """Coefficients and sums whose products add up to a term's sum on one side of the mask.

        If they `may_overlap`, the label counts among all classes and again by itself. That needs
        only what the kernels give.
        """
        (weight, gap), (labels, at_label, elsewhere), frame = monomial, choice, form.frame
        assert frame is not None
        require(inside or monomial == ONE)
        # The sums of gaps come scaled down, so that masks of the lowest float do not overflow them.
        others = lazy.multiply(elsewhere, 1 / EVEN_TARGET if gap and not weight else 1.0)
        if not lazy.equals(elsewhere, 0):
            left_out = None if may_overlap else labels
            yield others, self._sum_over(monomial, form, left_out, inside=inside)
        at_label = lazy.subtract(at_label, elsewhere) if may_overlap else at_label
        if labels is None or lazy.equals(at_label, 0):
            return
        is_there = self._is_on_side(labels, form, inside=inside)

        def label_gap(factor: Factor) -> Expression:
            return lazy.where(is_there, self.read("label_logit", factor, frame, labels), 0.0)

        exponent = lazy.multiply(weight.rate, label_gap(weight)) if weight else 0.0
        value = lazy.multiply(lazy.apply("exp", exponent), label_gap(gap) if gap else 1.0)
        yield lazy.lazy(_if_there, is_there, at_label), value

    def sum(self, form: Form) -> Expression:
        require(form.frame and not form.guards)
        total: Expression = 0.0
        for inside in (True, False) if _has_outside(form) else (True,):
            for monomial, choice in (form.terms if inside else form.outside).items():
                # The label's part may be a mask of −1e9, or nearly all of a confident row's
                # weight. Taking some of that back would leave nothing of the others.
                is_known = all(map(lazy.is_number, choice[1:])) and math.isfinite(choice.elsewhere)
                only_adds = is_known and choice.elsewhere * (choice.at_label - choice.elsewhere) > 0
                for pair in self.parts(
                    monomial, choice, form, inside=inside, may_overlap=only_adds
                ):
                    total = lazy.add(total, lazy.weigh(*(pair if inside else pair[::-1])))
        return total

    def _peak(self, form: Form, *, is_live: bool) -> tuple[Factor, Expression]:
        """The factor that the form rises with, and its largest value at an admitted class."""
        assert form.frame is not None
        is_weight = any(monomial.weight for monomial in form.terms)
        if is_weight:
            factor, offset = form.exponential()
            slope = lazy.multiply(factor.rate, offset)
        else:
            factor, slope, offset = form.affine()
        if not is_live:
            return factor, offset
        return factor, lazy.add(offset, lazy.multiply(slope, self.read("tied", factor, form.frame)))

    def max(self, form: Form, *, is_live: bool) -> Expression:
        """`is_live` says whether the result can get a cotangent."""
        peak = self._peak(form, is_live=is_live)[1]
        return (
            lazy.where(self._outside_is("greater", form, peak), row_of(form.outside), peak)
            if _has_outside(form)
            else peak
        )

    def argmax(self, form: Form) -> Expression:
        assert form.frame is not None
        factor, peak = self._peak(form, is_live=False)
        index = self.read("argmax", factor, form.frame)
        mask = form.mask if _has_outside(form) else None

        def first(*, inside: bool) -> Expression:
            return lazy.lazy(partial(_first, mask.flag == inside), mask.vector) if mask else 0

        # In a row that is masked, or scaled by 0, all classes tie.
        scale = 1 if factor.source.scale is None else form.frame.placed(factor.source.scale)
        ties = lazy.apply("equal", peak, -np.inf), lazy.apply("equal", scale, 0)
        index = lazy.where(lazy.apply("logical_or", *ties), first(inside=True), index)
        if mask is None:
            return index
        outside = first(inside=False)
        is_tied = self._outside_is("equal", form, peak)
        index = lazy.where(is_tied, lazy.apply("minimum", outside, index), index)
        return lazy.where(self._outside_is("greater", form, peak), outside, index)

    def _outside_is(self, relation: str, form: Form, peak: Expression) -> Expression:
        assert form.frame is not None
        exists = lazy.apply("greater", _count(form.mask, form.frame, inside=False), 0)
        return lazy.apply("logical_and", exists, lazy.apply(relation, row_of(form.outside), peak))


def _has_outside(form: Form) -> bool:
    return form.mask is not None and form.mask.vector is not None


def _count(mask: Mask | None, frame: Frame | None, *, inside: bool) -> Expression:
    assert frame is not None
    if mask is None or mask.vector is None:
        return float(frame.classes)
    return lazy.lazy(
        lambda flags: (flags == (mask.flag == inside)).sum(dtype="float32"), mask.vector
    )
