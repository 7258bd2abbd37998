import pytest

from tui.monitor.cpu import performance_cores
from tui.monitor.readings import Gpu
from tui.session.machine import builds
from tui.session.machine.builds import Build


def build(*backends, idle=()):
    return Build("0.3.38", ["CPU", *backends, *idle], ["CPU", *backends])


@pytest.mark.parametrize(
    ("vendor", "flag"),
    [("nvidia", "CUDA"), ("amd", "HIP"), ("apple", "METAL"), ("intel", "VULKAN")],
)
def test_a_gpu_that_the_build_lacks_gets_a_pinned_command(monkeypatch, vendor, flag):
    monkeypatch.setattr("shutil.which", lambda name: name)
    (problem,) = builds.unused_gpus([vendor], build())
    assert f"-DGGML_{flag}=on" in problem and problem.endswith("llama-cpp-python==0.3.38")
    assert not builds.unused_gpus([vendor], build("CUDA", "ROCm", "MTL", "Vulkan"))


def test_advice_keeps_what_works_and_is_one_command():
    (problem,) = builds.unused_gpus(["nvidia", "intel"], build("CUDA", "RPC"))
    assert '"-DGGML_CUDA=on -DGGML_RPC=on -DGGML_VULKAN=on"' in problem
    (problem,) = builds.unused_gpus(["nvidia", "intel"], build())
    assert "-DGGML_CUDA=on" in problem and "-DGGML_VULKAN=on" in problem


def test_a_backend_that_finds_no_gpu_is_not_compiled_again():
    (problem,) = builds.unused_gpus(["nvidia"], build(idle=["CUDA"]))
    assert "driver" in problem and "pip" not in problem


def test_what_a_prebuilt_lacks():
    assert [lack.split(",")[0] for lack in builds.lacks(build(), ["SSE3"], True)] == ["RPC", "AVX2"]
    assert not builds.lacks(build("RPC"), ["NEON"], False)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("driver", "address", "files", "has_nvidia", "vendors"),
    [
        ("amdgpu", "0000:0c:00.0", {"mem_info_vram_total": 512 << 20}, True, {"nvidia"}),
        ("amdgpu", "0000:0c:00.0", {"mem_info_vram_total": 512 << 20}, False, {"amd"}),
        ("amdgpu", "0000:03:00.0", {"mem_info_vram_total": 16 << 30}, True, {"nvidia", "amd"}),
        (
            "amdgpu",
            "0000:0c:00.0",
            {"mem_info_vram_total": 8 << 30, "hwmon/hwmon1/in1_input": 900},
            True,
            {"nvidia"},
        ),
        ("xe", "0000:03:00.0", {}, False, {"intel"}),
        ("i915", "0000:03:00.0", {}, False, {"intel"}),
        ("xe", "0000:00:02.0", {}, False, set()),
    ],
)
def test_which_gpus_count(tmp_path, monkeypatch, driver, address, files, has_nvidia, vendors):
    monkeypatch.setattr(builds, "vendor_gpus", lambda: [Gpu("RTX", "nvidia")] * has_nvidia)
    monkeypatch.setattr("platform.system", lambda: "Linux")
    device, card = tmp_path / "sys/devices" / address, tmp_path / "sys/class/drm/card0"
    for name, value in {"vendor": "0x1002" if driver == "amdgpu" else "0x8086", **files}.items():
        write(device / name, str(value))
    (device / "driver").symlink_to(tmp_path / "sys/bus/pci/drivers" / driver)
    card.mkdir(parents=True)
    (card / "device").symlink_to(device)
    assert builds.gpu_vendors(tmp_path) == vendors


def test_only_performance_cores_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    write(tmp_path / "sys/devices/cpu_core/cpus", "0-5,8-9\n")
    for cpu in range(16):
        write(tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings", f"{cpu // 2}")
    assert (performance_cores(tmp_path), performance_cores(tmp_path / "other")) == (4, None)
