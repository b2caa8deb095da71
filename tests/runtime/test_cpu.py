"""What is particular to the native CPU kernels."""

import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from jaxacts._src.lowering import in_place
from jaxacts._src.runtime.backends import BACKENDS
from oracles.contract import last_place, widen
from oracles.running import value_and_slope, variants
from tests.support.processes import finish, script
from tests.support.tools import assert_close, normal, value_and_pullback

MOST_TABLES, STREAMED_BYTES = 64, 16 << 20

# Large enough for many tasks, with ragged ends and subnormal numbers.
DIGEST = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, jaxacts
x = np.random.default_rng(0).normal(size=(301, 2006)).astype("f")
x[::7] *= 1e-39
functions = [
    lambda x: jaxacts.gelu(x, save="output"), lambda x: jaxacts.silu(x, bias=x[1]), jaxacts.swiglu,
    jaxacts.softmax, lambda x: jaxacts.log_softmax(x, 0),
]
with jaxacts.options(implementation="cpu"):
    for function in functions:
        y, pullback = jax.vjp(function, x)
        if sys.argv[1] == "1":
            with jaxacts.options(implementation="reference"):
                np.testing.assert_allclose(y, jax.jit(lambda x: function(x))(x), atol=1e-5)
        print(hashlib.sha256(np.concatenate([y, *pullback(y)], 1).tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_threads():
    cores = len(os.sched_getaffinity(0))
    if cores == 1:
        pytest.skip("needs two cores")
    one, all_ = (finish(script(DIGEST, count)) for count in (1, cores))
    assert one == all_ and len(one.split()) == 5


def test_the_best_level_is_in_use_and_an_absent_one_is_refused():
    module = BACKENDS["cpu"].module
    assert module.available_levels()[0] == "baseline"
    assert module.current_level() == module.available_levels()[-1]
    with pytest.raises(ValueError, match="no level 'mmx'"):
        module.use_level("mmx")


def on_cpu(function, **settings):
    return partial(function, implementation="cpu", **settings)


def bits(arrays):
    return [np.asarray(array).tobytes() for array in arrays]


def assert_elu(results, x, alpha):
    x = widen(x)
    exact = np.where(x > 0, x, alpha * np.expm1(x)), np.where(x > 0, 1, alpha * np.exp(x))
    for got, want in zip(results, exact, strict=True):
        assert np.all(np.abs(widen(got) - want) <= 0.501 * last_place(want, got.dtype))


@pytest.mark.slow
def test_tables_are_shared_among_threads_and_bounded():
    """More tables than the cache holds, so that some are dropped while others read them."""
    x = normal(140_000, jnp.bfloat16)
    alphas = [1 + index / 16 for index in range(MOST_TABLES // 2 + 4)]
    functions = [on_cpu(jaxacts.elu, alpha=alpha, save="input") for alpha in alphas]
    programs = [jax.jit(value_and_slope(f)).lower(x).compile() for f in functions]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda run: jax.block_until_ready(run(x)), programs * 3))
    for index, alpha in enumerate(alphas):
        first, *again = results[index :: len(alphas)]
        assert_elu(first, x, alpha)
        assert all(bits(each) == bits(first) for each in again)
    assert BACKENDS["cpu"].module.cached_tables() == MOST_TABLES


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_results_are_rounded_to_even_and_keep_their_nans(dtype):
    """A slope with many bits gives every kind of remainder, and the columns can hold any NaN."""
    x = -np.abs(np.arange(1 << 16, dtype=np.uint16).view(dtype))[:, None].repeat(7, 1)
    nans = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00001], np.uint32).view(np.float32)
    slopes = np.concatenate([np.float32([1.5, -1.25, 1 + 2**-8, 1.7]), nans])
    x = x[np.isfinite(widen(x[:, 0])) & (np.abs(widen(x[:, 0])) > 1e-30)]
    with np.errstate(all="ignore"):
        want = widen((x.astype(np.float32) * slopes).astype(dtype))
    for _ in variants("cpu"):
        np.testing.assert_array_equal(widen(on_cpu(jaxacts.prelu)(x, slopes)), want)


def with_bias(function, **settings):
    return lambda x: function(x, bias=np.linspace(-1, 1, x.shape[-1], dtype="f"), **settings)


def softmax_of_columns(x):
    return on_cpu(jaxacts.softmax, axis=1)(x.reshape(len(x), 17, -1)).reshape(x.shape)


def loss_with_labels_near_the_ends(x):
    """The label's group is handled apart, and here it can be one that overlaps another."""
    labels = 4 * (jnp.arange(len(x)) % 67 - 33) % x.shape[-1]
    losses = on_cpu(jaxacts.softmax_cross_entropy_with_integer_labels)(x, labels)
    return jnp.broadcast_to(losses[:, None], x.shape).astype(x.dtype)


LARGE = {
    "gelu": (on_cpu(jaxacts.gelu, save="output"), 4096, jnp.bfloat16),
    "swiglu": (lambda x: on_cpu(jaxacts.swiglu, save="output")(x, -x), 4096, jnp.bfloat16),
    "ragged bias": (with_bias(on_cpu(jaxacts.silu)), 1064, np.float32),
    "softmax": (on_cpu(jaxacts.softmax), 1024, jnp.bfloat16),
    "ragged softmax": (on_cpu(jaxacts.softmax), 1000, np.float16),
    "long ragged softmax": (on_cpu(jaxacts.softmax), 4099, np.float32),
    "ragged softmax in float64": (on_cpu(jaxacts.softmax), 1001, np.float64),
    "long ragged loss in float32": (loss_with_labels_near_the_ends, 4099, np.float32),
    "long ragged log_softmax": (on_cpu(jaxacts.log_softmax, save="output"), 8201, jnp.bfloat16),
    "long ragged loss": (loss_with_labels_near_the_ends, 8201, jnp.bfloat16),
    "inner axis": (softmax_of_columns, 17 * 1024, jnp.bfloat16),
    "inner axis in float32": (softmax_of_columns, 17 * 512, np.float32),
}


@pytest.mark.slow
@pytest.mark.parametrize("function, width, dtype", LARGE.values(), ids=LARGE)
def test_a_result_that_bypasses_the_caches_has_the_same_bits(function, width, dtype, x64):
    rows = normal((67, width), dtype)
    rows[::5, ::9] = 0  # Gates that the forward pass replaces.
    repeats = STREAMED_BYTES // rows.nbytes + 1
    x, run = jnp.asarray(np.tile(rows, (repeats, 1))), jax.jit(value_and_pullback(function))
    for _ in variants("cpu"):
        want = [np.tile(result, (repeats, 1)) for result in run(rows, rows)]
        assert bits(run(x, x)) == bits(want)


@pytest.mark.parametrize("width", [1, 24, 96, 333, 512])
def test_short_rows_with_a_bias(width):
    """The launcher joins them, and folds their sums."""
    x, dy, bias = normal((700, width)), normal((700, width), seed=1), normal(width, seed=2)
    ours = jax.jit(value_and_pullback(lambda x, b: on_cpu(jaxacts.silu)(x, bias=b)))
    want = jax.jit(value_and_pullback(lambda x, b: jax.nn.silu(x + b)))(dy, x, bias)
    for _ in variants("cpu"):
        assert_close(ours(dy, x, bias), want, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "shape", [(3, 2, 17), (3, 3, 33), (5, 131, 203), (2, 7, 5003), (2, 64, 1024), (37, 29)], ids=str
)
@pytest.mark.parametrize("dtype, rtol", [(jnp.bfloat16, 2**-8), (np.float32, 1e-5)])
def test_interleaved_rows_whose_gradient_overwrites_their_cotangent(shape, dtype, rtol):
    """The last vector or square overlaps the one before it, whose inputs are then gone."""
    x, dy = normal(shape, dtype), normal(shape, dtype, seed=1)
    run = jax.jit(value_and_pullback(on_cpu(jaxacts.softmax, axis=1, save="output")))
    weights, wide = np.exp(widen(x)), widen(dy)
    for _ in variants("cpu"):
        y, dx = map(widen, run(dy, x))
        np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), rtol)
        mean = np.average(wide, 1, weights=y, keepdims=True)
        np.testing.assert_allclose(dx, y * (wide - mean), rtol, atol=1e-6)


@pytest.mark.parametrize("shape", [(64, 512), (1, 64, 512)], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        with_bias(on_cpu(jaxacts.gelu)),
        on_cpu(jaxacts.swiglu),
        on_cpu(jaxacts.logsumexp, axis=-1),
    ],
    ids=["bias", "packed", "loss"],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_xla_does_not_copy_an_array_for_a_call(function, shape, dtype):
    def after_a_matmul(x):
        return function(x @ jnp.ones((512, 512)) if dtype == "float32" else x)

    x = jax.ShapeDtypeStruct(shape, dtype)
    with in_place.switched_off():
        lowered = jax.jit(value_and_pullback(after_a_matmul)).lower(jax.eval_shape(function, x), x)
    _, entry = lowered.compile().as_text().split("ENTRY")
    kinds = "fusion|copy" if dtype == "bfloat16" else "copy"
    written = re.findall(rf"%\S*(?:{kinds})\S* = \w+\[([\d,]+)\]", entry)
    assert "jaxacts_cpu" in entry
    assert all(math.prod(map(int, sizes.split(","))) <= 512 for sizes in written)
