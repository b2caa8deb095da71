"""Installs jaxacts as a new user would, in new virtual environments outside the checkout.

It installs the last commit, and needs the network and about twenty minutes on two cores.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_BUILD_SECONDS, MOST_WHEEL_MEGABYTES = 300, 50
# Each supported JAX, and the oldest Python that it allows.
JAX_VERSIONS = {"0.10.2": (3, 11), "0.11.2": (3, 12), "0.12.1": (3, 13)}

TRAIN = """
import sys, jax, numpy as np, jaxacts
from flax import nnx
x = np.random.default_rng(0).normal(size=(32, 4)).astype("f")
rngs = nnx.Rngs(0)
model = nnx.Sequential(nnx.Linear(4, 16, rngs=rngs), jaxacts.gelu, nnx.Linear(16, 4, rngs=rngs))
graph, state = nnx.split(model)
step = jax.jit(jax.value_and_grad(lambda s: ((nnx.merge(graph, s)(x) - x) ** 2).mean()))
losses = []
with jaxacts.options(save="output", implementation=sys.argv[1]):
    assert f"@jaxacts_{sys.argv[1]}_" in step.lower(state).as_text()
    for _ in range(50):
        loss, gradients = step(state)
        state = jax.tree.map(lambda w, g: w - 0.3 * g, state, gradients)
        losses.append(loss)
assert losses[-1] < 0.2 * losses[0], losses
"""


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {problem}")


class Workshop:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = f"git+{ROOT.as_uri()}"
        tools = self.environment("tools")
        self.run(tools, "-m", "pip", "install", "uv", "build")
        self.tools = tools

    def run(self, *command: object, **variables: str) -> str:
        clean = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("JAXACTS_", "PYTHONPATH"))
        }
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=clean | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        require(done.returncode == 0, f"{' '.join(map(str, command))[:200]}\n{done.stdout[-4000:]}")
        return done.stdout

    def environment(self, name: str) -> Path:
        self.run(sys.executable, "-m", "venv", name)
        return self.folder / name / "bin/python"

    def install(
        self, installer: str, name: str, *requirements: object, **variables: str
    ) -> tuple[Path, str]:
        python = self.environment(name)
        pip = [python, "-m", "pip", "install", "-v", "--no-cache-dir"]
        uv = [self.tools.with_name("uv"), "pip", "install", "--python", python]
        return python, self.run(
            *(pip if installer == "pip" else uv), *requirements, "flax", **variables
        )

    def train(self, python: Path, implementation: str = "cpu") -> str:
        """Gives the self-check's report."""
        self.run(python, "-c", TRAIN, implementation)
        return self.run(python, "-m", "jaxacts")

    def sdist(self) -> Path:
        if not (self.folder / "sdist").exists():
            self.run("git", "clone", ROOT, "clone")
            self.run(self.tools, "-m", "build", "--sdist", "--outdir", "sdist", "clone")
        return next((self.folder / "sdist").iterdir())

    def path_without_nvcc(self) -> str:
        """Links to every program on the PATH but NVIDIA's."""
        links = self.folder / "path"
        links.mkdir(exist_ok=True)
        for program in (p for folder in os.get_exec_path() for p in Path(folder).glob("*")):
            if not program.name.startswith(
                ("nvcc", "nvlink", "ptxas", "cudafe", "fatbinary")
            ) and not os.path.lexists(links / program.name):
                (links / program.name).symlink_to(program)
        require(not shutil.which("nvcc", path=links), "nvcc is still on the PATH")
        return str(links)


def wheel(shop: Workshop) -> str:
    """A full build from the sdist with no nvcc on the PATH, and that wheel on each JAX."""
    sdist, start = shop.sdist(), time.monotonic()
    shop.run(
        shop.tools,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "-w",
        "wheel",
        sdist,
        PATH=shop.path_without_nvcc(),
    )
    seconds, (built,) = time.monotonic() - start, (shop.folder / "wheel").iterdir()
    megabytes, names = built.stat().st_size / 1e6, zipfile.ZipFile(built).namelist()
    require(
        not [name for name in names if "emulator" in name or "tests" in name], "tests in the wheel"
    )
    require("jaxacts/py.typed" in names, "no py.typed in the wheel")
    versions = [version for version, python in JAX_VERSIONS.items() if sys.version_info >= python]
    for index, version in enumerate([*versions, versions[-1]]):
        python, _ = shop.install(
            "uv" if index else "pip", f"wheel-{index}", built, f"jax=={version}"
        )
        require("75-real" in (output := shop.train(python)) and "120-real" in output, output)
    summary = f"{built.name}: {megabytes:.1f} MB in {seconds:.0f} s; JAX {', '.join(versions)}"
    require(seconds <= MOST_BUILD_SECONDS and megabytes <= MOST_WHEEL_MEGABYTES, summary)
    return summary


def git_with_pip(shop: Workshop) -> str:
    python, _ = shop.install("pip", "git-pip", shop.url, JAXACTS_EMULATOR="1", CUDAARCHS="90")
    require("CUDA architectures: 90 (" in (output := shop.train(python, "emulator")), output)
    return "trains through the emulator, built for one architecture"


def git_with_uv(shop: Workshop) -> str:
    shop.train(shop.install("uv", "git-uv", shop.url, JAXACTS_CUDA="0")[0])
    return "trains, built without CUDA"


def sdist_with_pip(shop: Workshop) -> str:
    python, log = shop.install(
        "pip", "sdist-pip", shop.sdist(), JAXACTS_CUDA="0", PATH=shop.path_without_nvcc()
    )
    require("nvidia" not in log, "JAXACTS_CUDA=0 downloaded a part of CUDA")
    require("CUDA architectures: none" in (output := shop.train(python)), output)
    return "trains, and downloaded nothing of CUDA"


def sdist_with_uv(shop: Workshop) -> str:
    python, _ = shop.install(
        "uv", "sdist-uv", shop.sdist(), CUDAARCHS="80", PATH=shop.path_without_nvcc()
    )
    require("CUDA architectures: 80 (" in (output := shop.train(python)), output)
    return "trains, built with the nvcc that it downloaded"


CHECKS: dict[str, Callable[[Workshop], str]] = {
    check.__name__: check
    for check in (wheel, git_with_pip, git_with_uv, sdist_with_pip, sdist_with_uv)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    names = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        shop = Workshop(Path(folder))
        for name in names:
            print(f"{name}...", end=" ", flush=True)
            print(CHECKS[name](shop), flush=True)


if __name__ == "__main__":
    main()
