"""The public names, and their signatures and docstrings."""

import inspect
import pickle

import jax
import pytest

import jaxacts
from jaxacts._lookup import functions


@pytest.mark.parametrize("name", functions())
def test_signatures_and_pickling(name):
    ours, reference = getattr(jaxacts, name), getattr(jaxacts.reference, name)
    *mathematical, save, implementation = inspect.signature(ours).parameters.values()
    assert mathematical == list(inspect.signature(reference).parameters.values())
    assert [(p.name, p.kind, p.default) for p in (save, implementation)] == [
        (setting, save.KEYWORD_ONLY, None) for setting in ("save", "implementation")
    ]
    if hasattr(jax.nn, name) and name != "tanh":
        theirs = inspect.signature(getattr(jax.nn, name)).parameters.values()
        assert [(p.name, p.default) for p in theirs] == [
            (p.name, p.default) for p in mathematical[: len(theirs)]
        ]
    for function in (ours, reference):
        assert pickle.loads(pickle.dumps(function)) is function
        assert b"._" not in pickle.dumps(function)
