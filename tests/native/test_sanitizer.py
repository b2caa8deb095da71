"""Builds and runs sanitizer/: odd sizes, misaligned buffers and offsets past 2³¹."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent


def run(*command):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def test_kernels_are_clean_under_address_sanitizer():
    build = HERE.parent.parent / "build/sanitizer"
    run("cmake", "-S", HERE / "sanitizer", "-B", build, "-G", "Ninja")
    run("cmake", "--build", build, "-j", "2")
    emulated, host = run(build / "emulated"), run(build / "host")
    assert int(re.match(r"(\d+) kernels are clean", emulated)[1]) > 270
    assert f"{74907 * 28672} elements are reached" in emulated
    assert int(re.match(r"(\d+) kernels are clean", host)[1]) > 80
