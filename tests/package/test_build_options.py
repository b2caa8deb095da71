"""How the build reads its variables. scripts/check_install.py runs whole builds."""

import os
import subprocess
import sysconfig

import pytest

import build_backend
from devtools.report import ROOT

VARIABLES = [
    *("JAXACTS_CUDA", "JAXACTS_EMULATOR"),
    *("CUDACXX", "CUDAFLAGS", "CUDAARCHS", "CMAKE_CUDA_ARCHITECTURES"),
]


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k not in VARIABLES})


def put_nvcc_on_the_path(folder, status):
    (folder / "nvcc").write_text(f"#!/bin/sh\nexit {status}\n")
    (folder / "nvcc").chmod(0o755)
    os.environ["PATH"] = str(folder)


@pytest.mark.parametrize("text", ["0", " OFF", "False\n", "no"])
def test_without_cuda_nothing_is_downloaded(text, tmp_path):
    os.environ.update(JAXACTS_CUDA=text, PATH=str(tmp_path))
    assert build_backend.compiler_requirements() == []
    build_backend._set_variables()
    assert (os.environ["JAXACTS_CUDA"], os.environ["JAXACTS_EMULATOR"]) == ("OFF", "OFF")


@pytest.mark.parametrize("variable", VARIABLES[:2])
def test_a_misspelt_switch_is_refused(variable):
    os.environ[variable] = "flase"
    with pytest.raises(SystemExit, match=f"{variable} must be 0 or 1, not 'flase'"):
        build_backend._set_variables()


def test_the_machine_s_nvcc_comes_first(tmp_path):
    put_nvcc_on_the_path(tmp_path, status=0)
    assert build_backend.compiler_requirements() == []
    build_backend._set_variables()
    assert os.environ["CUDACXX"] == str(tmp_path / "nvcc")


def test_an_nvcc_that_cannot_compile_is_replaced(tmp_path, monkeypatch):
    put_nvcc_on_the_path(tmp_path, status=1)
    assert "nvidia-cuda-nvcc==13.0.*" in build_backend.compiler_requirements()
    downloaded = tmp_path / "nvidia/cu13/bin/nvcc"
    downloaded.parent.mkdir(parents=True)
    downloaded.touch()
    monkeypatch.syspath_prepend(tmp_path)
    build_backend._set_variables()
    assert os.environ["CUDACXX"] == str(downloaded)


def architectures(folder, **variables):
    script = folder / "script.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.26)\ninclude("{ROOT}/cmake/architectures.cmake")\n'
        'chosen_architectures(chosen)\nmessage("${chosen}")'
    )
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | variables | {"PATH": path}
    done = subprocess.run(["cmake", "-P", script], env=environment, capture_output=True, text=True)
    return done.stderr.strip()


@pytest.mark.parametrize("variable", VARIABLES[-2:])
@pytest.mark.parametrize(
    "text, chosen",
    [
        (" ", ""),
        ("90", "90"),
        ("SM_80, 9.0 ", "80;90"),
        ("8.6 12.0+PTX;86", "86;120"),
        ("90a-real;80-virtual", "90a-real;80-virtual"),
        ("Native", "native"),
    ],
)
def test_architectures_as_people_type_them(variable, text, chosen, tmp_path):
    assert architectures(tmp_path, **{variable: text}) == chosen


def test_a_card_s_name_is_no_architecture(tmp_path):
    assert "'h100' is no CUDA architecture" in architectures(tmp_path, CUDAARCHS="H100")
