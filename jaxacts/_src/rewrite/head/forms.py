"""What an array of the logits' shape can be, and the algebra of those forms.

With z for a head's logits after any cap, and the gap G = z − max z, the general form is a sum of
terms r · exp(a · G) · G, where either of the last two factors may be missing. In each row, r has
one number for the label and one for the other classes. A sum of such a term over the classes is
made of statistics that one pass can give.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jaxacts._src.loss.statistics import rounded
from jaxacts._src.rewrite.head import lazy
from jaxacts._src.rewrite.head.frames import Frame, Move
from jaxacts._src.rewrite.head.lazy import Expression
from jaxacts._src.rewrite.head.single_pass import Mask, Source


class Unreadable(Exception):
    """The program needs the logits whole."""


def require(condition: object) -> None:
    if not condition:
        raise Unreadable


@dataclass(eq=False, frozen=True)
class Labels:
    """One integer per row, which need not be a class."""

    indices: Expression
    _moved: dict[Move, "Labels"] = field(default_factory=dict)

    def moved(self, move: Move) -> "Labels":
        """The very same for an equal move, since labels are compared by identity."""
        return self._moved.setdefault(move, Labels(move.of_rows(self.indices)))


class Columns(NamedTuple):
    """An array that varies only along the classes."""

    vector: Expression
    counts: bool = False  # Whether it is 0, 1, 2, ...


class Choice(NamedTuple):
    """An array with one number at each row's label, and another for the rest of the row."""

    labels: Labels | None
    at_label: Expression
    elsewhere: Expression

    @classmethod
    def row(cls, expression: Expression) -> "Choice":
        return cls(None, expression, expression)

    @classmethod
    def map(cls, function: Callable[..., Expression], *operands: "Choice") -> "Choice":
        labels = {each.labels for each in operands} - {None}
        require(len(labels) <= 1)
        elsewhere = function(*(each.elsewhere for each in operands))
        at_label = function(*(each.at_label for each in operands)) if labels else elsewhere
        is_even = at_label is elsewhere or (
            lazy.is_number(at_label) and lazy.equals(elsewhere, at_label)
        )
        return cls(None if is_even else labels.pop(), at_label, elsewhere)

    @property
    def everywhere(self) -> Expression:
        require(self.labels is None)
        return self.elsewhere

    def moved(self, move: Move) -> "Choice":
        rows = Choice.map(move.of_rows, self)
        return rows._replace(labels=self.labels and self.labels.moved(move))


class Factor(NamedTuple):
    """The gap of a source's z, or exp(rate · gap)."""

    source: Source
    rate: float = 1.0
    is_stopped: bool = False


class Monomial(NamedTuple):
    weight: Factor | None = None
    gap: Factor | None = None

    def times(self, other: "Monomial") -> "Monomial":
        require(not (self.weight and other.weight) and not (self.gap and other.gap))
        return Monomial(self.weight or other.weight, self.gap or other.gap)


ONE, _ZERO = Monomial(), Choice.row(0.0)
Terms = Mapping[Monomial, Choice]


def _collected(terms: Iterable[tuple[Monomial, Choice]]) -> Terms:
    total: dict[Monomial, Choice] = {}
    for monomial, coefficient in terms:
        total[monomial] = Choice.map(lazy.add, total.get(monomial, _ZERO), coefficient)
    return {m: c for m, c in total.items() if c.labels or not lazy.equals(c.elsewhere, 0)}


def _product(first: Terms, second: Terms) -> Terms:
    def times(a: Expression, b: Expression) -> Expression:
        return lazy.weigh(b, a) if lazy.is_positive(b) else lazy.weigh(a, b)

    pairs = itertools.product(first.items(), second.items())
    return _collected((m.times(n), Choice.map(times, a, b)) for (m, a), (n, b) in pairs)


def of_rows(terms: Mapping[Monomial, Expression]) -> Terms:
    return {monomial: Choice.row(coefficient) for monomial, coefficient in terms.items()}


def row_of(terms: Terms) -> Expression:
    require(terms.keys() <= {ONE})
    return terms.get(ONE, _ZERO).everywhere


@dataclass(frozen=True)
class Form:
    terms: Terms
    frame: Frame | None = None  # None if it does not depend on any logits.
    mask: Mask | None = None
    outside: Terms = field(default_factory=dict)  # At the classes that the mask excludes.
    # It is right only where these weights have not underflowed, so they must yet multiply it.
    guards: frozenset[Factor] = frozenset()

    @classmethod
    def of(cls, choice: Choice) -> "Form":
        return cls(_collected([(ONE, choice)]))

    @property
    def excluded(self) -> Terms:
        return self.outside if self.frame else self.terms

    def pointwise(self, function: Callable[..., Terms], *others: "Form") -> "Form":
        """Applies a function of the forms' terms on both sides of their mask."""
        forms = self, *others
        first, *rest = [form for form in forms if form.frame] or [self]
        for form in rest:
            require(form.mask == first.mask and first.frame and form.frame.matches(first.frame))  # type: ignore[union-attr]
        terms, guards = (
            function(*(f.terms for f in forms)),
            frozenset().union(*(f.guards for f in forms)),
        )
        outside = (
            function(*(f.excluded for f in forms))
            if first.mask and first.mask.vector is not None
            else {}
        )
        return Form(terms, first.frame, first.mask, outside, guards)

    def _termwise(
        self, function: Callable[..., Expression], other: "Form", *before: Choice
    ) -> "Form":
        """Applies it to `before` and to the two forms' coefficients of each monomial."""

        def combined(first: Terms, second: Terms) -> Terms:
            return _collected(
                (m, Choice.map(function, *before, first.get(m, _ZERO), second.get(m, _ZERO)))
                for m in {**first, **second}
            )

        return self.pointwise(combined, other)

    def plus(self, other: "Form") -> "Form":
        return self._termwise(lazy.add, other)

    def minus(self, other: "Form") -> "Form":
        return self._termwise(lazy.subtract, other)

    def where(self, condition: Choice, other: "Form") -> "Form":
        return self._termwise(lazy.where, other, condition)

    def times(self, other: "Form") -> "Form":
        product = self.pointwise(_product, other)
        owed = (self.guards - other.weights) | (other.guards - self.weights)
        return replace(product, guards=owed)

    def scaled(self, factor: Expression) -> "Form":
        return self.times(Form.of(Choice.row(factor)))

    @property
    def weights(self) -> set[Factor | None]:
        """The weight that every term has, if there is one."""
        weights = {monomial.weight for monomial in self.terms}
        return weights if len(weights) == 1 else set()

    @property
    def is_positive(self) -> bool:
        """Whether it is a sum of weights with positive factors, and no less than 0 outside."""
        are_weights = all(each == Monomial(each.weight) != ONE for each in self.terms)
        outside = (each for each in self.outside.values() if each != _ZERO)
        numbers = (number for each in (*self.terms.values(), *outside) for number in each[1:])
        return are_weights and all(map(lazy.is_positive, numbers))

    def affine(self) -> tuple[Factor, float, Expression]:
        """G, a and r, if this is a · G + r with a known, positive a."""
        gaps = [monomial for monomial in self.terms if monomial != ONE]
        require(len(gaps) == 1 and gaps[0] == Monomial(gap=gaps[0].gap) and not self.guards)
        slope, gap = self.terms[gaps[0]].everywhere, gaps[0].gap
        require(lazy.is_number(slope) and slope > 0)
        assert gap is not None
        return gap, slope, self.terms.get(ONE, _ZERO).everywhere

    def exponential(self) -> tuple[Factor, Expression]:
        """W and r, if this is r · W for a weight W and a positive r."""
        require(len(self.terms) == 1 and not self.guards)
        ((monomial, choice),) = self.terms.items()
        coefficient = choice.everywhere
        require(monomial == Monomial(monomial.weight) != ONE and lazy.is_positive(coefficient))
        assert monomial.weight is not None
        return monomial.weight, coefficient

    def _with(self, terms: Mapping[Monomial, Expression], name: str) -> "Form":
        """The excluded classes get the function of this name."""
        has_outside = self.mask and self.mask.vector is not None
        outside = {ONE: lazy.apply(name, row_of(self.outside))} if has_outside else {}
        return replace(self, terms=of_rows(terms), outside=of_rows(outside))

    def exp(self) -> "Form":
        gap, slope, offset = self.affine()
        # The constants of a cap cancel only up to their rounding.
        is_double = gap.source.projection.matmul.node.output.aval.dtype.itemsize == 8
        rate = 1.0 if math.isclose(slope, 1, rel_tol=4e-16 if is_double else 2e-7) else slope
        return self._with({Monomial(gap._replace(rate=rate)): lazy.apply("exp", offset)}, "exp")

    def log(self) -> "Form":
        weight, coefficient = self.exponential()
        gap = Monomial(gap=weight._replace(rate=1.0))
        return self._with({gap: weight.rate, ONE: lazy.apply("log", coefficient)}, "log")

    def stopped(self) -> "Form":
        def stop(factor: Any) -> Any:
            return factor and factor._replace(is_stopped=factor.source.is_live)

        def stop_all(terms: Terms) -> Terms:
            pairs = terms.items()
            return _collected(
                (Monomial(*map(stop, m)), Choice.map(lazy.stopped, c)) for m, c in pairs
            )

        return replace(self.pointwise(stop_all), guards=frozenset(map(stop, self.guards)))

    def moved(self, move: Move) -> "Form":
        assert self.frame is not None
        form = self.pointwise(lambda terms: {m: c.moved(move) for m, c in terms.items()})
        return replace(form, frame=self.frame.then(move, self.frame.classes))


class Logits(NamedTuple):
    """factor · z. Unlike a form, it can still take a bias, a cap, a mask or an unknown scale."""

    source: Source
    frame: Frame
    factor: float = 1.0
    filler: Expression = 0.0  # At the classes that the source's mask excludes.
    is_stopped: bool = False
    narrowest: Any = None  # A 16-bit dtype to which scaled or capped logits were rounded.

    def form(self) -> Form:
        top = lazy.multiply(self.factor, self.frame.placed(self.source.top()))
        if dtype := self.narrowest:  # So that subtracting the program's maximum leaves 0.
            top = lazy.lazy(lambda array: rounded(array.astype(dtype)), top)
        terms = {Monomial(gap=Factor(self.source)): self.factor, ONE: top}
        form = Form(of_rows(terms), self.frame, self.source.mask, of_rows({ONE: self.filler}))
        return form.stopped() if self.is_stopped else form

    def scaled(self, factor: float) -> "Logits":
        return self._replace(factor=self.factor * factor, filler=lazy.multiply(self.filler, factor))

    def tanh(self) -> "Logits":
        """tanh(a · x) is a times x capped at 1 / a."""
        require(self.source.softcap is None and self.source.scale is None)
        require(1e-30 <= self.factor <= 1e30)
        source = self.source._replace(softcap=1 / self.factor)
        return self._replace(source=source, filler=lazy.apply("tanh", self.filler))

    def masked(self, mask: Mask, filler: Expression) -> "Logits":
        require(self.source.mask in (None, mask))
        return self._replace(source=self.source._replace(mask=mask), filler=filler)


class Guard(NamedTuple):
    """A test of probabilities, such as p > 0."""

    weight: Factor | None  # The answer holds unless this has underflowed.
    answer: bool
    outside: Expression
    frame: Frame


def as_form(described: object) -> Form:
    if isinstance(described, Logits):
        return described.form()
    if isinstance(described, Choice):
        return Form.of(described)
    require(isinstance(described, Form))
    assert isinstance(described, Form)
    return described
