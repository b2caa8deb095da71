"""Builds and runs sanitizer/: the CPU kernels at odd sizes, in place and misaligned."""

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


def test_the_cpu_kernels_are_clean_under_address_sanitizer():
    build = HERE.parent.parent / "build/sanitizer"
    run("cmake", "-S", HERE / "sanitizer", "-B", build, "-G", "Ninja")
    run("cmake", "--build", build)
    assert int(re.match(r"(\d+) kernels are clean", run(build / "sanitized"))[1]) > 160
