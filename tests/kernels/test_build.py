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
# GCC would make each check in a long function a call, which runs four times slower. Tracking the
# scopes of the unrolled loops' variables is left out, to keep compiling short.
SANITIZERS = (
    *("-O1", "-g1", "-fsanitize=address", "-fno-sanitize-address-use-after-scope"),
    "--param=asan-instrumentation-with-call-threshold=1000000",
)
ON_LIBRARY = """
import pathlib, sys
from tui.native import kernel_library
kernel_library.PATHS = {"chosen": pathlib.Path(sys.argv[1])}
"""
RUN_TESTS = "import pytest; sys.exit(pytest.main(sys.argv[2:]))"
PRINT_RESULTS = """
import hashlib, numpy as np
from tests.kernels import test_encoder_attention as encoder
from tests.kernels import test_recurrent as recurrent
from tests.kernels.test_attention import Type, attend, make
from tests.kernels.test_products import TYPES, make_weights, multiply
from tui.native import runtime
runtime.start()
assert kernel_library.problem() is None
rng = np.random.default_rng(0)
with kernel_library.enabled(True):
    for kind in TYPES:
        weights = make_weights(rng, kind, (83, 768))
        for tokens in (*range(1, 14), 33):
            product = multiply(kind, weights, rng.standard_normal((tokens, 768), np.float32))
            print(kind.name, tokens, hashlib.sha256(product.tobytes()).hexdigest())
    for kind in (Type.F16, Type.Q8_0):
        for tokens in (1, 2, 3, 5, 9, 40):
            found = attend(make(rng, kind, tokens, 300, heads=(6, 2)))
            print(kind.name, tokens, hashlib.sha256(found.tobytes()).hexdigest())
    case = encoder.make(0, 150)
    for found in (encoder.attend(*case), encoder.gelu(case[0])):
        print(hashlib.sha256(found.tobytes()).hexdigest())
    print(hashlib.sha256(recurrent.run_net(recurrent.make_net(rng, 2, 5), 3).tobytes()).hexdigest())
"""


def runtime_library(name):
    return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()


def supported():
    """The instruction sets that this processor has, the fastest first."""
    if sys.platform != "linux":
        pytest.skip("it reads /proc")
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "AVX-512": {"avx512bw", "avx512dq", "avx512vl", "avx512_vnni", "avx512_vbmi2"},
        "AVX-VNNI": {"avx_vnni"},
        "AVX2": set(),
    }
    return [name for name, needed in needs.items() if needed <= flags]


def runnable():
    return [kernel_library.PATHS[name] for name in supported()]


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
    # AVX-VNNI reads and writes just what AVX2 does.
    names = [path.name for path in runnable() if "avxvnni" not in path.name]
    libraries = {name: build.LIBRARIES[name] for name in names}
    monkeypatch.setattr(build, "LIBRARIES", libraries)
    build.compile_libraries(tmp_path, (*SANITIZERS, *WARNINGS))
    loops = [
        f"tests/kernels/test_{name}.py"
        for name in ("products", "attention", "encoder_attention", "recurrent")
    ]
    # What else these run is alike in each library.
    the_rest = [f"tests/kernels/test_{name}.py" for name in ("models", "small_operations")]
    options = "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16"
    checked = {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": options}
    for name in names:
        tests = loops + the_rest * (name == names[0])
        said = run_on(tmp_path / name, RUN_TESTS, *tests, "-sqx", "-mnot real", **checked)
        assert " passed" in said and " skipped" not in said


def test_the_fastest_instruction_set_that_the_processor_has_is_used():
    assert kernel_library.instructions() == supported()[0]


@pytest.mark.parametrize("limit", ["AVX2", "avx3"])
def test_a_variable_limits_the_instruction_set(limit):
    program = (
        "from tui.native import kernel_library as k, runtime\n"
        "runtime.start(); print(k.problem() or k.instructions())"
    )
    environment = os.environ | {"DRAFTDECK_MAX_ISA": limit}
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert said == "AVX2\n" if limit == "AVX2" else "'avx3', which is not one of" in said


def test_every_instruction_set_gives_the_same_bits():
    if len(runnable()) == 1:
        pytest.skip("this processor runs only the AVX2 library")
    first, *others = (run_on(library, PRINT_RESULTS).splitlines() for library in runnable())
    assert first and all(other == first for other in others)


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


def test_a_wheel_has_the_kernels_and_they_compile_without_a_warning(from_wheel, models, tmp_path):
    compiler = tmp_path / "strict-c++"
    # The last -O counts. The sanitizer's test gets the warnings that need an optimizer.
    compiler.write_text(f'#!/bin/sh\nexec c++ {" ".join(WARNINGS)} "$@" -O0\n')
    compiler.chmod(0o755)
    name, run = from_wheel(str(compiler))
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
