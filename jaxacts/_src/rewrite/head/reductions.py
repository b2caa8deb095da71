"""A form's sum, maximum and argmax over the classes, as expressions in statistics."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxacts._src.rewrite.head import lazy
from jaxacts._src.rewrite.head.forms import Factor, Form, Labels, Monomial, require, row_of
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

    def monomial_sum(self, monomial: Monomial, form: Form) -> Expression:
        """Over the classes that the form's mask admits."""
        (weight, gap, labels), frame = monomial, form.frame
        assert frame is not None
        if labels:
            has_label = self._is_on_side(labels, form, inside=True)

            def label_gap(factor: Factor) -> Expression:
                return lazy.where(has_label, self.read("label_logit", factor, frame, labels), 0.0)

            exponent = lazy.multiply(weight.rate, label_gap(weight)) if weight else 0.0
            value = lazy.multiply(lazy.apply("exp", exponent), label_gap(gap) if gap else 1.0)
            return lazy.where(has_label, value, 0.0)
        if weight and gap:
            # One sum cannot stop the gradient of only one of its live factors.
            require(len({each.is_stopped for each in (weight, gap) if each.source.is_live}) < 2)
            weight = weight._replace(is_stopped=weight.is_stopped or gap.is_stopped)
            return self.read("weighted", weight, frame, rate=weight.rate, other=gap.source)
        if weight:
            return self.read("total", weight, frame, rate=weight.rate)
        return self.read("spread", gap, frame) if gap else _count(form.mask, frame, inside=True)

    def sum(self, form: Form) -> Expression:
        require(form.frame and not form.guards)
        assert form.frame is not None
        # The label's gap may be so large that taking it back would leave nothing of the others.
        require(not (form.cancels and any(each.gap and each.labels for each in form.terms)))

        def term(monomial: Monomial, coefficient: Expression, *, inside: bool) -> Expression:
            if monomial.labels:  # The coefficient may be infinite where the label is not.
                is_there = self._is_on_side(monomial.labels, form, inside=inside)
                coefficient = lazy.where(is_there, coefficient, 0.0)
            if inside:
                return lazy.weigh(coefficient, self.monomial_sum(monomial, form))
            count = 1.0 if monomial.labels else _count(form.mask, form.frame, inside=False)
            return lazy.weigh(count, coefficient)

        own, terms = dict(form.terms), []
        for monomial in form.terms:
            # In a confident row, the label's weight would round the others' away.
            weight, gap, labels = monomial
            if weight and labels and not gap and Monomial(weight) in own:
                own[monomial] = lazy.add(own[monomial], of_all := own.pop(Monomial(weight)))
                others = self.read("others", weight, form.frame, labels, rate=weight.rate)
                terms.append(lazy.weigh(of_all, others))
        terms += [term(*each, inside=True) for each in own.items()]
        if _has_outside(form):
            terms += [term(*each, inside=False) for each in form.outside.items()]
        return lazy.add(*terms)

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
