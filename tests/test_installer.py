"""Choosing and installing a build, with the real pip and a local index of made-up wheels."""

import contextlib
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from installer import __main__ as installer
from installer import prebuilt, source, vulkan
from installer.pip import Failure
from tui.native.runtime import VERSION

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the made-up wheels are Linux's")


def write_wheel(folder, name, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    readme = files.pop("", "")
    described = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\n{readme}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, data in (
            files | {f"{stem}.dist-info/{k}": v for k, v in described.items()}
        ).items():
            wheel.writestr(path, data)


def library(folder, name, *needs):
    linking = ("-Wl,--no-as-needed,-rpath,$ORIGIN", f"-Wl,-soname,{name}")
    command = ["c++", "-shared", "-xc++", os.devnull, "-xnone", *linking, *needs, "-o", name]
    subprocess.run(command, cwd=folder, check=True)
    return (folder / name).read_bytes()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("index")
    for package, name in (("cuda_runtime", "libcudart.so.12"), ("cublas", "libcublas.so.12")):
        files = {f"nvidia/{package}/lib/{name}": library(root, name)}
        write_wheel(root / "nvidia", f"nvidia-{package}-cu12", "12.9", files)
    for kind, version, needs in (
        ("cpu", VERSION, ()),
        ("cu124", VERSION, ("libcudart.so.12", "libcublas.so.12")),
        ("cu125", "0.3.1", ()),
        ("vulkan", VERSION, ("libcudart.so.12",)),
    ):
        files = {"llama_cpp/lib/libllama.so": library(root, "libllama.so", *needs)}
        write_wheel(root / kind / "llama-cpp-python", "llama-cpp-python", version, files)
    (root / f"cu125/llama-cpp-python/llama_cpp_python-{VERSION}.tar.gz").touch()
    return root


@pytest.fixture
def machine(tmp_path, monkeypatch, index):
    """Gives a way to plug in a GPU. There is no nvcc, and pip sees only the local index."""
    (tools := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    for name, value in {
        "NO_INDEX": 1,
        "FIND_LINKS": index / "nvidia",
        "CONFIG_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    monkeypatch.setenv("PREBUILT_INDEX", index.as_uri())

    def plug_in(cuda, capability=8.6, program="nvidia-smi"):
        said = f"GPU 0: RTX\n| Driver Version: 570.1  CUDA Version: {cuda} |\n{capability}"
        (tools / program).write_text(f"#!/bin/sh\necho '{said}'")
        (tools / program).chmod(0o755)

    return plug_in


@pytest.fixture
def install(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    # Installing pip takes ten seconds, so the new environment borrows this one's.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)

    def run(*choice):
        command = [python, "-m", "installer", *choice]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_driver_without_a_toolkit_gets_the_newest_wheel_that_exists(machine, install):
    machine("12.8")
    status, said = install()
    assert status == 0, said
    assert "The cu124 wheel is installed" in said and "RPC" in said and "AVX2" in said


def test_anyone_can_choose_a_wheel(machine, install):
    status, said = install("1")
    assert status == 0 and "wheel is installed. It lacks RPC" in said


@pytest.mark.parametrize(
    ("kind", "words"), [("cu125", "has no cu125 wheel"), ("vulkan", "libcudart.so.12")]
)
def test_a_chosen_wheel_is_never_replaced_by_compiling(machine, install, kind, words):
    status, said = install(kind)
    assert status == 1 and words in said and "Nothing was compiled" in said


def test_a_failed_choice_leaves_a_working_install_as_it_was(machine, install, tmp_path):
    assert (install("cpu")[0], install("cu125")[0]) == (0, 1)
    assert (tmp_path / "venv/.llama").read_text() == "1 cpu"
    assert install("vulkan")[0] == 1 and not (tmp_path / "venv/.llama").exists()


def test_a_fall_back_to_the_cpu_is_announced_and_a_failed_build_names_its_log(machine, install):
    machine("11.2")
    status, said = install()
    assert said.index("the GPU will NOT be used") < said.index("Compiling llama.cpp")
    assert status == 1 and "llama-build.log" in said


@pytest.mark.parametrize(
    ("toolkit", "choice", "own", "flags"),
    [(True, "", "", "-DGGML_CUDA=on "), (False, "0", "", ""), (False, "", "-DA=on", "-DA=on")],
)
def test_when_a_machine_with_a_gpu_compiles(machine, monkeypatch, toolkit, choice, own, flags):
    machine("12.8")
    if toolkit:
        machine("", program="nvcc")
    compiled = []
    monkeypatch.setenv("CMAKE_ARGS", own)
    monkeypatch.setattr(source, "install", lambda _, flags: compiled.append(flags))
    installer.install(choice)
    assert compiled == [flags]


@pytest.mark.parametrize(
    ("cuda", "capability", "first", "last"),
    [
        ("13.1", 12.0, "cu130", "cu121"),
        ("13.2", 6.1, "cu125", "cu118"),
        ("12.0", 8.6, "cu118", "cu118"),
    ],
)
def test_wheels_suit_the_driver_and_the_card(machine, cuda, capability, first, last):
    machine(cuda, capability)
    kinds = prebuilt.kinds_for(prebuilt.nvidia_card())
    assert (kinds[0], kinds[-1]) == (first, last)


def test_the_index_is_the_one_that_the_release_names(machine, tmp_path, monkeypatch):
    readme = "pip install x --extra-index-url https://wheels.example/whl/cpu\n"
    write_wheel(tmp_path / "a", "llama-cpp-python", "1", {"": readme})
    write_wheel(tmp_path / "a", "llama-cpp-python", "2", {})
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "a"))
    assert prebuilt.upstream_index("llama-cpp-python==1") == "https://wheels.example/whl"
    with pytest.raises(Failure, match="PREBUILT_INDEX"):
        prebuilt.upstream_index("llama-cpp-python==2")


def test_progress_is_read_from_either_build_tool(capsys):
    progress = source.Progress()
    for line in ("Collecting [1/2] ", "  [1/40] cc", "  [2/40] cc", "  [20/40] cc", "[ 95%] Built"):
        progress.feed(line)
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()] == [
        "2%",
        "50%",
        "95%",
    ]


@pytest.mark.parametrize(
    ("header", "has_glslc", "named"),
    [
        ("#error absent", True, "needs the Vulkan headers (Debian's libvulkan-dev). Nothing"),
        ("", False, "1.3.272 or later (Debian 12's are too old), and the shader compiler glslc."),
        ("struct VkLayerSettingEXT {};", True, None),
    ],
)
def test_what_a_vulkan_build_lacks_is_named_before_compiling(tmp_path, header, has_glslc, named):
    for name, content in (("vulkan/vulkan_core.h", header), ("spirv/unified1/spirv.hpp", "")):
        (tmp_path / "include" / name).parent.mkdir(parents=True)
        (tmp_path / "include" / name).write_text(content)
    glslc = sys.executable if has_glslc else tmp_path / "glslc"
    flags = f"-DGGML_VULKAN=ON -DCMAKE_PREFIX_PATH={tmp_path} -DVulkan_GLSLC_EXECUTABLE={glslc}"
    with pytest.raises(Failure, match=re.escape(named)) if named else contextlib.nullcontext():
        (source.install("unused", flags) if named else vulkan.require_toolchain(flags))
