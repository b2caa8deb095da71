"""What a user's type checker and editor see."""

import re

import pytest

from devtools.report import ROOT

USER = """\
import jaxacts
reveal_type(jaxacts.gelu(1.0, save="output"))
jaxacts.compat.paddle.leaky_relu(1.0, alpha=0.1)
jaxacts.layers.linen.Dense(8, save="output")
jaxacts.gelu(1.0, save="both")  # wrong
jaxacts.reference.elu(1.0, beta=2)  # wrong
jaxacts.layers.linen.Dense(8, save="both")  # wrong
jaxacts.options(implementation="gpu")  # wrong
jaxacts.apply  # wrong
"""


def test_mypy_sees_the_signatures_and_no_private_name(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    (tmp_path / "user.py").write_text(USER)
    monkeypatch.chdir(ROOT)
    output, *_ = mypy.run([str(tmp_path / "user.py")])
    assert re.search(r'user.py:2: note: Revealed type is "jax\.\S*Array"', output)
    wrong = [str(n) for n, line in enumerate(USER.splitlines(), 1) if line.endswith("# wrong")]
    assert re.findall(r"user.py:(\d+): error", output) == wrong
