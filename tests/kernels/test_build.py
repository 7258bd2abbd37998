"""Compiling the kernels: strictly, under the sanitizers, and into a wheel."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tui.native import kernel_library
from tui.native.kernels import build

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("usable_kernels")

WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")
# The parameter makes each check a call. Inline checks in the unrolled loops compile very slowly.
SANITIZERS = (
    *("-O1", "-g1", "-fsanitize=address"),
    "--param=asan-instrumentation-with-call-threshold=0",
)
ON_LIBRARY = """
import pathlib, sys
from tui.native import kernel_library
kernel_library.PATHS = {"chosen": pathlib.Path(sys.argv[1])}
"""
RUN_TESTS = "import pytest; sys.exit(pytest.main(sys.argv[2:]))"
PRINT_PRODUCTS = """
import hashlib, numpy as np
from tests.kernels.test_products import TYPES, make_weights, multiply
from tui.native import runtime
runtime.start()
assert kernel_library.problem() is None
rng = np.random.default_rng(0)
with kernel_library.enabled(True):
    for kind in TYPES:
        weights = make_weights(rng, kind, (83, 768))
        for tokens in (*range(1, 10), 33):
            product = multiply(kind, weights, rng.standard_normal((tokens, 768), np.float32))
            print(kind.name, tokens, hashlib.sha256(product.tobytes()).hexdigest())
"""


def runtime_library(name):
    return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()


def runnable():
    """The library in use, and any for older processors."""
    return [kernel_library.PATHS[name] for name in sorted({kernel_library.instructions(), "AVX2"})]


def run_on(library, program, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", ON_LIBRARY + program, library, *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


@pytest.mark.timeout(1800)
def test_the_kernels_tests_pass_under_address_sanitizer(tmp_path, monkeypatch):
    preloaded = [runtime_library(name) for name in ("libasan.so", "libstdc++.so")]
    if not all(map(os.path.isabs, preloaded)):
        pytest.skip("this compiler has no AddressSanitizer to preload")
    # The sanitizer finds nothing in a library that can't run here. The wheel's test compiles all.
    libraries = {path.name: build.LIBRARIES[path.name] for path in runnable()}
    monkeypatch.setattr(build, "LIBRARIES", libraries)
    build.compile_libraries(tmp_path, SANITIZERS)
    tests = [f"tests/kernels/test_{name}.py" for name in ("products", "attention", "models")]
    checked = {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": "detect_leaks=0"}
    for library in runnable():
        said = run_on(tmp_path / library.name, RUN_TESTS, *tests, "-sqx", "-mnot real", **checked)
        assert " passed" in said and " skipped" not in said


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_avx512_is_used_just_where_the_processor_has_it():
    needed = {"avx512bw", "avx512dq", "avx512vl", "avx512_vnni", "avx512_vbmi2"}
    has_it = needed <= set(Path("/proc/cpuinfo").read_text().split())
    assert kernel_library.instructions() == ("AVX-512" if has_it else "AVX2")


def test_avx512_gives_the_bits_of_avx2():
    if kernel_library.instructions() == "AVX2":
        pytest.skip("this processor runs only the AVX2 library")
    first, second = (run_on(library, PRINT_PRODUCTS).splitlines() for library in runnable())
    assert first and first == second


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
