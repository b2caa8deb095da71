"""`save` and `implementation` as arguments, as `options` and as environment variables."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jaxacts
from tests.support.tools import assert_close, normal, residuals

X = normal((4, 6))
LABELS = np.arange(4)


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def runs(function, x=X):
    """The implementation in a function's program."""
    text = jax.jit(function).lower(x).as_text()
    return next((name for name in ("cpu", "cuda") if f"@jaxacts_{name}_" in text), "reference")


def has_mask(function):
    return len(residuals(function, X)) == 2


def test_names_may_have_any_case_and_spaces():
    assert jaxacts.get(" Leaky_ReLU\n") is jaxacts.leaky_relu
    assert (
        runs(lambda x: jaxacts.gated(x, activation=" GELU", save="Input ", implementation=" CPU"))
        == "cpu"
    )


def test_a_demand_for_another_platform_fails_at_compilation():
    with pytest.raises(ValueError, match=r"'cuda' is not possible: it runs on an NVIDIA GPU.*cpu"):
        jaxacts.relu(X, implementation="cuda")


def test_argument_beats_context_beats_variable(monkeypatch):
    assert not has_mask(jaxacts.gelu)
    monkeypatch.setenv("JAXACTS_SAVE", " Output")
    monkeypatch.setenv("JAXACTS_IMPLEMENTATION", "cpu")
    assert has_mask(jaxacts.gelu) and runs(lambda x: jaxacts.gelu(x)) == "cpu"
    with jaxacts.options(save="input"), jaxacts.options(implementation="reference"):
        assert not has_mask(jaxacts.gelu) and runs(jaxacts.gelu) == "reference"
        assert has_mask(lambda x: jaxacts.gelu(x, save="output"))
        assert runs(lambda x: jaxacts.gelu(x, implementation="cpu")) == "cpu"


def test_a_wrong_variable_is_named_and_an_empty_one_is_unset(monkeypatch):
    monkeypatch.setenv("JAXACTS_SAVE", "")
    assert not has_mask(jaxacts.gelu)
    monkeypatch.setenv("JAXACTS_IMPLEMENTATION", "fast")
    with pytest.raises(ValueError, match="JAXACTS_IMPLEMENTATION must be one of"):
        jaxacts.gelu(X)


def test_a_preference_that_cannot_be_followed_gives_the_default():
    with jaxacts.options(save="output", implementation="cuda"):
        assert runs(jaxacts.sin) == "reference"
        assert_close(jax.grad(jaxacts.sin)(1.0), np.cos(1.0))
        assert_close(jax.grad(jaxacts.elu)(-1.0, -1.0), -np.exp(-1.0))
        assert jaxacts.swiglu(X).shape == (4, 3)
    with jaxacts.options(implementation="cpu"):
        assert runs(jaxacts.relu, LABELS) == "reference"


def test_a_context_retraces_and_is_restored():
    jitted = jax.jit(lambda x: jaxacts.gelu(x))
    assert not has_mask(jitted)
    with pytest.raises(ZeroDivisionError), jaxacts.options(save="output"):
        assert has_mask(jitted)
        raise ZeroDivisionError
    assert not has_mask(jitted)


def test_threads_do_not_share_options(implementation):
    x, device = normal((64, 200)), jax.config.jax_default_device
    jitted = jax.jit(lambda x, slope: jaxacts.swish(x, slope), static_argnums=1)
    settings = [(save, beta) for save in ("input", "output") for beta in (0.5, 1.5)]
    together = threading.Barrier(len(settings), timeout=120)

    def work(save, beta):
        with jax.default_device(device), jaxacts.options(save=save, implementation=implementation):
            together.wait()
            for _ in range(10):
                y, pullback = jax.vjp(lambda x: jitted(x, beta), x)
                assert len(jax.tree.leaves(pullback)) == (2 if save == "output" else 1)
                assert_close(y, x / (1 + np.exp(-beta * x)))

    with ThreadPoolExecutor(len(settings)) as pool:
        list(pool.map(work, *zip(*settings, strict=True)))


def test_one_options_object_can_be_entered_again_and_again():
    from_output = jaxacts.options(save="output")
    for _ in range(2):
        with from_output:
            with jaxacts.options(save="input"), from_output:
                assert has_mask(jaxacts.gelu)
            assert has_mask(jaxacts.gelu)
        assert not has_mask(jaxacts.gelu)
    assert has_mask(from_output(jaxacts.gelu))


def test_threads_can_share_an_options_object():
    from_output, entered, left = (
        jaxacts.options(save="output"),
        threading.Event(),
        threading.Event(),
    )

    def work():
        with from_output:
            entered.set()
            assert left.wait(120)
            return has_mask(jaxacts.gelu)

    with ThreadPoolExecutor(1) as pool:
        with from_output:
            other = pool.submit(work)
            assert entered.wait(120)
        left.set()
        assert not has_mask(jaxacts.gelu) and other.result()
