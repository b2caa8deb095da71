"""The kernels' sm_90 machine code."""

from benchmarks import machine_code, sass


def test_machine_code():
    kernels = sass.read_kernels()
    narrow = [k for k in kernels if k.type != "double" and k.function not in ("Sin", "Cos")]
    elementwise = [k for k in narrow if k.is_elementwise]
    assert len(elementwise) > 500
    assert not [k for k in elementwise if k.stack_bytes or {*k.loads, *k.stores} != {16}]
    assert not [k for k in narrow if k.uses_double]

    budgets = {
        "Forward": 20,
        "ForwardWithMask": 20,
        "BackwardFromInput": 28,
        "BackwardFromOutput": 36,
        "BackwardFromMask": 36,
    }
    tuned = [
        k
        for k in elementwise
        if k.type == "__nv_bfloat16" and k.function in machine_code.XLA and k.kind in budgets
    ]
    assert len(tuned) == 28
    assert not [
        (k.function, k.kind, k.per_element) for k in tuned if k.per_element > budgets[k.kind]
    ]
