"""The manual's code and the docstrings' examples."""

import doctest
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxacts
from devtools import report
from jaxacts._lookup import functions
from jaxacts.layers import linen, nnx
from scripts import function_table

PAGES = [
    report.ROOT / "README.md",
    report.ROOT / "CONTRIBUTING.md",
    *sorted(report.DOCS.glob("*.md")),
]
DOCUMENTED = [
    *functions().values(),
    jaxacts.options,
    jaxacts.get,
    jaxacts.export_checks,
    linen.Dense,
    nnx.Linear,
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("documented", DOCUMENTED, ids=lambda d: d.__name__)
def test_docstring_examples(documented):
    names = {
        "jax": jax,
        "jnp": jnp,
        "jaxacts": jaxacts,
        "nnx": nnx.nnx,
        documented.__name__: documented,
    }
    test = doctest.DocTestParser().get_doctest(
        documented.__doc__, names, documented.__name__, None, 0
    )
    with np.printoptions(precision=4, suppress=True):
        results = doctest.DocTestRunner().run(test)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs(page):
    """A page's blocks are one program, with its own assertions."""
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": __name__})


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"[\w`]\]\((?!http)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_table_of_functions_is_current():
    assert function_table.table() in (report.DOCS / "functions.md").read_text(), "run `make docs`"
