"""Finds where a function has stored something in Python's objects, so that it can be exchanged.

A traced function leaves tracers in its result, its arguments and its closures. Exchanging them in
place keeps what a pytree would lose: the order of a dict, and objects of any class.
"""

import contextlib
import contextvars
import gc
import os
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxacts._src import internals

_PLAIN = frozenset({int, float, bool, complex, str, bytes, type(None)})
_CLOSED = types.FrameType, types.CodeType, types.BuiltinFunctionType
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIBRARIES = *_INSTALLED, os.path.join(Path(__file__).parents[2], "")  # We may be editable.
_Wanted = Callable[[Any], bool]


def _is_users(x: Any) -> bool:
    """Of a function, a class or a module. Only then are its globals or attributes searched."""
    name = vars(x).get("__name__") if issubclass(type(x), types.ModuleType) else x.__module__
    module = sys.modules.get(name or "")
    own = vars(module) if module else {}
    file = own.get("__file__") or next(iter(own.get("__path__", ())), None)
    return not file.startswith(_LIBRARIES) if file else name == "__main__" or not module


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
    if issubclass(kind, type | types.ModuleType):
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
    elif issubclass(type(holder), type | types.ModuleType):
        (setattr if value else delattr)(holder, key, *value)
    else:
        (key.__set__ if value else key.__delete__)(holder, *value)


def _attributes(holder: Any) -> list[dict[str, Any]]:
    try:
        return [object.__getattribute__(holder, "__dict__")]
    except (AttributeError, TypeError):
        return []


def _others(holder: Any, contents: dict[Any, Any]) -> list[Any]:
    """What else it refers to."""
    if type(holder) is types.FunctionType:
        defaults = holder.__defaults__, holder.__kwdefaults__
        return [*(holder.__closure__ or ()), *defaults, vars(holder)]
    if issubclass(type(holder), type):
        return list(holder.__bases__)
    if type(holder) in (dict, list):
        return []
    if type(holder) is np.ndarray:
        return list(holder.flat) if holder.dtype == object else []
    if type(holder) is contextvars.ContextVar:
        return [holder.get(None)]
    known = set(map(id, contents.values()))
    return _attributes(holder) + [x for x in gc.get_referents(holder) if id(x) not in known]


def _holders(
    roots: Iterable[Any], stops: _Wanted
) -> Iterator[tuple[Any, dict[Any, Any], list[Any]]]:
    """Each object that can be reached, with what can be changed in it and what cannot."""
    seen, waiting = {}, list(roots)
    names: set[str] = set()  # Those in the user's code. Any others would lead to the whole program.
    modules: list[tuple[Any, dict[str, Any]]] = []  # Each with the globals that are still unread.
    while waiting:
        holder = waiting.pop()
        if not (id(holder) in seen or issubclass(type(holder), _CLOSED) or stops(holder)):
            seen[id(holder)] = holder
            if issubclass(type(holder), types.ModuleType):
                modules.append((holder, _read(holder)))
                yield holder, {}, []
            elif _is_frozen(holder) and (leaves := _flatten(holder)[0]) and leaves[0] is not holder:
                waiting += [*leaves, *internals.wrapped_by(holder)]
            elif _is_frozen(holder) and not issubclass(type(holder), tuple):
                waiting += internals.wrapped_by(holder)
            else:
                if type(holder) is types.FunctionType and _is_users(holder):
                    names |= _names(holder.__code__)
                others = _others(holder, contents := _read(holder))
                yield holder, contents, others
                waiting += (x for x in (*contents.values(), *others) if type(x) not in _PLAIN)
        for module, unread in () if waiting else modules:
            if contents := {name: unread.pop(name) for name in sorted(names & unread.keys())}:
                yield module, contents, []
                waiting += contents.values()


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


def find(roots: Iterable[Any], wanted: _Wanted) -> tuple[list[Store], list[Any]]:
    """The stores, and the objects that hold a wanted thing where it cannot be exchanged."""

    def things(value: Any) -> list[Any]:
        if type(value) in _PLAIN:
            return []
        is_opened = _is_frozen(value) and not wanted(value)
        return list(filter(wanted, _flatten(value)[0] if is_opened else [value]))

    stores: list[Store] = []
    fixed = []
    for holder, contents, others in _holders(roots, wanted):
        stores += (Store(holder, k, v, t) for k, v in contents.items() if (t := things(v)))
        fixed += [holder] if any(map(things, others)) else []
    return stores, fixed


class Snapshot:
    """What some objects held before a function ran."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._held: dict[int, tuple[Any, dict[Any, Any]]] = {}
        for holder, contents, _ in _holders(roots, lambda _: False):
            self._held.setdefault(id(holder), (holder, {}))[1].update(contents)
        self.holders = [holder for holder, _ in self._held.values()]

    def restore(self, stores: list[Store]) -> None:
        for holder, key, *_ in reversed(stores):
            if id(holder) in self._held:
                before = self._held[id(holder)][1]
                _write(holder, key, *([before[key]] if key in before else []))

    def restore_whole(self, objects: list[Any]) -> None:
        """All of their attributes, and the dicts and lists among those."""
        waiting, seen = [*objects, *(each for x in objects for each in _attributes(x))], set()
        while waiting:
            if id(holder := waiting.pop()) in seen or id(holder) not in self._held:
                continue
            seen.add(id(holder))
            before = self._held[id(holder)][1]
            waiting += (x for x in before.values() if type(x) in (dict, list))
            if type(holder) is list:
                holder[:] = before.values()
                continue
            for key in _read(holder).keys() - before.keys():
                _write(holder, key)
            for key, value in before.items():
                _write(holder, key, value)
