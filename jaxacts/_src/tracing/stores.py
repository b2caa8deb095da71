"""Finds where a function has stored something in Python's objects, so that it can be exchanged.

A traced function leaves tracers in its result, its arguments and its closures. Exchanging them in
place keeps what a pytree would lose: the order of a dict, and objects of any class.
"""

import contextlib
import gc
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxacts._src import internals

_PLAIN = frozenset({int, float, bool, complex, str, bytes, type(None), np.ndarray})
_CLOSED = types.ModuleType, types.FrameType, types.CodeType, types.BuiltinFunctionType
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_Wanted = Callable[[Any], bool]


def _is_users(x: Any) -> bool:
    """Of a function or a class. Only then are its globals or its attributes searched."""
    module = sys.modules.get(x.__module__ or "")
    file = getattr(module, "__file__", None)
    return not file.startswith(_INSTALLED) if file else x.__module__ == "__main__" or not module


def _is_frozen(x: Any) -> bool:
    """Whether it is rebuilt as a pytree, and not changed."""
    return issubclass(type(x), tuple) or str(type(x).__module__).split(".")[0] in ("jax", "jaxlib")


def _flatten(x: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(x, is_leaf=lambda inner: not _is_frozen(inner))


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _read(holder: Any) -> dict[Any, Any]:
    """What `_write` can change."""
    kind, contents = type(holder), {}
    if issubclass(kind, dict):
        return dict(dict.items(holder))
    if issubclass(kind, list | deque):
        return dict(enumerate(holder))
    if kind is types.FunctionType:
        names = _names(holder.__code__) & holder.__globals__.keys() if _is_users(holder) else ()
        return {name: holder.__globals__[name] for name in sorted(names)}
    if issubclass(kind, type):
        return dict(vars(holder)) if _is_users(holder) else {}
    for base in kind.__mro__:
        has_slots = "__slots__" in vars(base) or base is types.CellType
        for member in vars(base).values() if has_slots else ():
            if isinstance(member, types.MemberDescriptorType) or member is _CELL:
                with contextlib.suppress(AttributeError, ValueError):  # It is empty.
                    contents[member] = member.__get__(holder)
    return contents


_CELL: Any = vars(types.CellType)["cell_contents"]


def _write(holder: Any, key: Any, *value: Any) -> None:
    """With no value, it deletes."""
    holder = holder.__globals__ if type(holder) is types.FunctionType else holder
    if issubclass(type(holder), dict | list | deque):
        base: Any = next(
            c for c in type(holder).__mro__ if c.__module__ in ("builtins", "collections")
        )
        (base.__setitem__ if value else base.__delitem__)(holder, key, *value)
    elif issubclass(type(holder), type):
        (setattr if value else delattr)(holder, key, *value)
    else:
        (key.__set__ if value else key.__delete__)(holder, *value)


def _others(holder: Any, contents: dict[Any, Any]) -> list[Any]:
    """What else it refers to."""
    if type(holder) is types.FunctionType:
        return [*(holder.__closure__ or ()), holder.__defaults__, vars(holder)]
    if issubclass(type(holder), type):
        return []
    attributes = []
    with contextlib.suppress(AttributeError, TypeError):
        attributes.append(object.__getattribute__(holder, "__dict__"))
    known = set(map(id, contents.values()))
    is_plain = type(holder) in (dict, list)
    return (
        [] if is_plain else attributes + [x for x in gc.get_referents(holder) if id(x) not in known]
    )


def _holders(
    roots: Iterable[Any], stops: _Wanted
) -> Iterator[tuple[Any, dict[Any, Any], list[Any]]]:
    """Each object that can be reached, with what can be changed in it and what cannot."""
    seen, waiting = {}, list(roots)
    while waiting:
        holder = waiting.pop()
        if id(holder) in seen or issubclass(type(holder), _CLOSED) or stops(holder):
            continue
        seen[id(holder)] = holder
        if _is_frozen(holder) and (leaves := _flatten(holder)[0]) and leaves[0] is not holder:
            waiting += leaves
        elif _is_frozen(holder) and not issubclass(type(holder), tuple):
            waiting += internals.wrapped_by(holder)
        else:
            others = _others(holder, contents := _read(holder))
            yield holder, contents, others
            waiting += (x for x in (*contents.values(), *others) if type(x) not in _PLAIN)


class Store(NamedTuple):
    """One place whose value is or holds wanted things, perhaps inside tuples."""

    holder: Any
    key: Any
    value: Any
    things: list[Any]

    def exchange(self, new: dict[int, Any]) -> None:
        """Takes the new things by the ids of the old."""
        leaves, tree = _flatten(self.value)
        _write(self.holder, self.key, tree.unflatten(new.get(id(x), x) for x in leaves))


def find(
    roots: Iterable[Any], wanted: _Wanted, stops: _Wanted = lambda _: False
) -> tuple[list[Store], list[Any]]:
    """The stores, and the objects that hold a wanted thing where it cannot be exchanged."""

    def things(value: Any) -> list[Any]:
        if type(value) in _PLAIN:
            return []
        is_opened = _is_frozen(value) and not wanted(value)
        return list(filter(wanted, _flatten(value)[0] if is_opened else [value]))

    stores: list[Store] = []
    fixed = []
    for holder, contents, others in _holders(roots, lambda x: wanted(x) or stops(x)):
        stores += (Store(holder, k, v, t) for k, v in contents.items() if (t := things(v)))
        fixed += [holder] if any(map(things, others)) else []
    return stores, fixed


class Snapshot:
    """What some objects held before a function ran."""

    def __init__(self, roots: Iterable[Any], stops: _Wanted) -> None:
        self._held = {id(x): (x, contents) for x, contents, _ in _holders(roots, stops)}

    def restore(self, stores: list[Store]) -> None:
        for holder, key, *_ in reversed(stores):
            if id(holder) in self._held:
                before = self._held[id(holder)][1]
                _write(holder, key, *([before[key]] if key in before else []))
