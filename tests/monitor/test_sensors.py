import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tui.monitor import amd
from tui.monitor.cgroup import Cgroup
from tui.monitor.cpu import default_threads
from tui.monitor.memory import SwapWatch, read_memory
from tui.monitor.readings import Gpu, Memory
from tui.monitor.watcher import Watcher


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


@pytest.mark.skipif(sys.platform != "linux", reason="NVML's binding looks for a Linux library")
def test_nvidia_through_the_real_binding(tmp_path, monkeypatch):
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    program = "from tui.monitor.nvidia import read_gpus; print(read_gpus())"
    read = subprocess.check_output([sys.executable, "-c", program], text=True)
    healthy = Gpu("RTX", "nvidia", 300, 800, 200, 54, 61, 120.5, 250.0)
    assert read.strip() == repr([healthy, Gpu("RTX", "nvidia")])


def test_amd_on_a_sysfs_tree(tmp_path):
    card = {"vendor": "0x1002", "mem_info_vram_used": 300, "mem_info_vram_total": 800}
    card |= {"gpu_busy_percent": 0, "hwmon/hwmon3/temp1_input": 61000}
    card |= {"hwmon/hwmon3/power1_input": 35_000_000}
    files = {f"sys/class/drm/card1/device/{name}": value for name, value in card.items()}
    files["sys/class/drm/card0/device/vendor"] = "0x8086"
    files["sys/class/drm/card1-DP-1/device/vendor"] = "0x1002"
    files["sys/class/drm/card2/device/vendor"] = "0x1002"
    files["sys/class/drm/card2/device/gpu_busy_percent"] = "rubbish"
    assert amd.read_gpus(tree(tmp_path, files)) == [
        Gpu("AMD card1", "amd", 300, 800, None, 0, 61, 35.0),
        Gpu("AMD card2", "amd"),
    ]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/box/app",
            "sys/fs/cgroup/box/app/memory.max": "max",
            "sys/fs/cgroup/box/memory.max": 1000,
            "sys/fs/cgroup/box/memory.current": 700,
            "sys/fs/cgroup/box/memory.stat": "inactive_file 300",
            "sys/fs/cgroup/box/cpu.max": "150000 100000",
        },
        {
            "proc/self/cgroup": "2:memory:/\n1:cpu,cpuacct:/",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 1000,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 400,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 50000,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limits(tmp_path, files):
    cgroup = Cgroup(tree(tmp_path, files))
    assert read_memory(cgroup) == Memory(400, 1000, limited=True)
    assert default_threads(cgroup) == 1


def test_only_growing_swap_counts():
    watch = SwapWatch()
    grew = [watch.growing(Memory(0, 0, megabytes << 20)) for megabytes in (900, 900, 950, 940)]
    assert grew == [False, False, True, False]


def test_a_sensor_that_hangs_reads_as_unavailable_and_blocks_nothing():
    calls, hung, release = [], threading.Event(), threading.Event()

    def gpus():
        if calls:
            hung.set()
            release.wait()
        calls.append(1)
        return [Gpu("card", "nvidia", load=50)]

    watcher = Watcher(gpus, 0.01)
    hung.wait()
    loads = [watcher.read().gpus[0].load for _ in range(5)]
    watcher.close()
    release.set()
    assert (loads[0], loads[-1]) == (50, None)
