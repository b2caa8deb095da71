"""Follows CONTRIBUTING.md's recipe for a new activation in a copy of the checkout.

It builds the CPU kernels of that activation's family, and runs the tests that the new function has
gained on them and on the reference.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from scripts.workshop import ROOT, require

PARTS = [
    "cmake",
    "cpu",
    "cuda",
    "devtools",
    "emulator",
    "examples",
    "ffi",
    "jaxacts",
    "ops",
    "tests",
]
FILES = ["CMakeLists.txt", "LICENSE", "README.md", "build_backend.py", "pyproject.toml"]
BUILD = "import build_backend; build_backend.build_wheel('.')"


def substitute(path: Path, pattern: str, replacement: str) -> None:
    """Replaces the first match. In `replacement`, {} stands for what matched."""
    text, count = re.subn(
        pattern, lambda match: replacement.replace("{}", match[0]), path.read_text(), count=1
    )
    require(count, f"{path.name} has nothing that matches {pattern!r}")
    path.write_text(text)


def follow_recipe(copy: Path) -> None:
    recipe = (ROOT / "CONTRIBUTING.md").read_text().split("## Adding an activation")[1]
    blocks = re.findall(r"```\w+\n(.*?)```", recipe.split("\n## ")[0], re.DOTALL)
    functor, definition, export, reference, exact = blocks
    package = copy / "jaxacts"
    substitute(copy / "ops/activations/saturating.h", r"using SaturatingActivations[^;]*;", functor)
    substitute(package / "_src/activations/saturating.py", r"\Z", f"\n\n{definition}")
    substitute(package / "__init__.py", r"from jaxacts\._src", export + "{}")
    substitute(package / "reference.py", r"\Z", f"\n\n{reference}")
    for module in ("__init__.py", "reference.py"):
        substitute(package / module, r"\n__all__ = \[", '{}"isru",')
    substitute(copy / "devtools/exact.py", r"\nINPUT_ONLY\b.*\n", "{}" + exact)


def run(copy: Path, *arguments: str) -> None:
    # With -S, the import hook of an editable installation cannot put the checkout in front.
    path = os.pathsep.join([str(copy), *(folder for folder in sys.path if folder != str(ROOT))])
    variables = {"PYTHONPATH": path, "JAXACTS_CUDA": "0", "JAXACTS_EMULATOR": "0"}
    done = subprocess.run([sys.executable, "-S", *arguments], cwd=copy, env=os.environ | variables)
    require(done.returncode == 0, " ".join(arguments))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in PARTS:
            shutil.copytree(
                ROOT / part, copy / part, ignore=shutil.ignore_patterns("*.so", "*.pyc")
            )
        for file in FILES:
            shutil.copy(ROOT / file, copy)
        follow_recipe(copy)
        # The other families would only make the build slower.
        substitute(copy / "ops/activations.h", r"tuple<[^>]*>", "tuple<SaturatingActivations>")
        run(copy, "-c", BUILD)
        with zipfile.ZipFile(next(copy.glob("*.whl"))) as wheel:
            wheel.extractall(copy, [name for name in wheel.namelist() if name.endswith(".so")])
        tests = ["tests/activations", "tests/core", "tests/gated", "tests/package/test_exports.py"]
        chosen = ["-k", "isru or its_mathematics or lists", "--implementations=reference,cpu"]
        run(copy, "-m", "pytest", "-q", *tests, *chosen)


if __name__ == "__main__":
    main()
