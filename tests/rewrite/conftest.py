import jax
import pytest

from jaxacts._src.rewrite.head import pattern
from jaxacts._src.rewrite.plan import Plan
from tests.rewrite.heads import CLASSES

COMING_DEFAULTS = ("jax_remat3", "jax_custom_jvp3", "jax_custom_vjp3")


@pytest.fixture
def whatever_the_cost(monkeypatch):
    """Every candidate is taken, so that tiny float32 programs test what the candidates compute."""
    monkeypatch.setattr(Plan, "_objection", lambda *_: "")


@pytest.fixture
def only_heads_at_any_size(monkeypatch):
    monkeypatch.setattr(pattern, "is_large", lambda matmul: matmul.classes >= CLASSES // 2)
    monkeypatch.setattr(Plan, "_objection", lambda _, o, *__: "" if o.candidate.flops else "no")


@pytest.fixture(params=["today", "coming"])
def defaults(request):
    """JAX's defaults, and those that it calls its future."""
    flags = [name for name in COMING_DEFAULTS if hasattr(jax.config, name)]
    before = {name: getattr(jax.config, name) for name in flags}
    for name in flags:
        jax.config.update(name, before[name] or request.param == "coming")
    yield
    for name, value in before.items():
        jax.config.update(name, value)
