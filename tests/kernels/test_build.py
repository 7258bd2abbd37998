"""Compiling the kernels: strictly, under the sanitizers, and into a wheel."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tui.native.kernels import build

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("usable_kernels")

WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")
SANITIZERS = ("-O1", "-g1", "-fsanitize=address")
WITH_LIBRARY = """
import pathlib, sys, pytest
from tui.native import kernel_library
kernel_library.PATH = pathlib.Path(sys.argv[1])
sys.exit(pytest.main(sys.argv[2:]))
"""


def runtime_library(name):
    return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()


@pytest.mark.timeout(1800)
def test_the_kernels_tests_pass_under_address_sanitizer(tmp_path):
    preloaded = [runtime_library(name) for name in ("libasan.so", "libstdc++.so")]
    if not all(map(os.path.isabs, preloaded)):
        pytest.skip("this compiler has no AddressSanitizer to preload")
    build.compile_library(tmp_path / "checked.so", SANITIZERS)
    tests = [f"tests/kernels/test_{name}.py" for name in ("products", "attention", "models")]
    done = subprocess.run(
        [sys.executable, "-c", WITH_LIBRARY, tmp_path / "checked.so", *tests, "-sqx", "-mnot real"],
        cwd=ROOT,
        env=os.environ | {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    assert " passed" in done.stdout and " skipped" not in done.stdout


@pytest.fixture
def from_wheel(tmp_path):
    """Builds a wheel with a compiler, and gives a way to run the command out of it."""

    def unpack(compiler):
        command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"CXX": compiler}, check=True)
        (wheel,) = tmp_path.glob("*.whl")
        zipfile.ZipFile(wheel).extractall(tmp_path / "site")

        def run(*arguments):
            command = [sys.executable, "-m", "tui", *arguments, "--json"]
            return json.loads(subprocess.check_output(command, cwd=tmp_path / "site"))

        return wheel.name, run

    return unpack


def test_a_wheel_has_the_kernels_and_they_compile_without_a_warning(from_wheel, models):
    name, run = from_wheel(" ".join(("c++", *WARNINGS)))
    reply = run("ask", "-m", "big", "-n", "4", "--kernels", "own", "hi")
    assert (reply["kernels"], reply["warnings"]) == ("own", [])
    assert name.endswith("x86_64.whl") and "py3-none" in name


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-c++", "there was no C++ compiler"), ("false", "failed")]
)
def test_without_a_compiler_it_installs_and_runs_and_says_so(from_wheel, models, compiler, reason):
    _, run = from_wheel(compiler)
    reply, report = run("ask", "-m", "big", "-n", "4", "hi"), run("doctor")
    assert (reply["kernels"], len(reply["tokens"]), report["kernels"]) == ("stock", 4, "stock")
    assert any(reason in problem and "g++" in problem for problem in report["problems"])
