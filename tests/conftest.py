import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import tiny
from tests.support.hub import Hub

OUTSIDE = dict(os.environ)
# huggingface-hub reads its address when it is imported.
_hub = Hub()
os.environ.update(HF_ENDPOINT=_hub.url, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
os.environ.pop("HF_HUB_OFFLINE", None)

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has an empty machine: no settings, and no other tool's models."""
    from tui.session.setup.home import Home

    for name in list(os.environ):
        if name.startswith(("XDG_", "SSH_", "HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "TMUX")):
            monkeypatch.delenv(name)
    for name in ("HUGGINGFACE_HUB_CACHE", "LLAMA_CACHE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("DRAFTDECK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("COLORTERM", "truecolor")
    (tmp_path / "home").mkdir()
    (tmp_path / "user").mkdir()
    return Home()


@pytest.fixture
def hub():
    _hub.reset()
    return _hub


@pytest.fixture(scope="session")
def _originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny.write(folder / "big.gguf", quantized=True, context=4096)
    tiny.write(folder / "small.gguf", quantized=True, noise=0.1)
    tiny.write(folder / "foreign.gguf", tokens=tiny.foreign_vocabulary())
    return folder


@pytest.fixture
def models(home, _originals):
    """A library of a target (big), a draft (small) and a model with another tokenizer (foreign)."""
    shutil.copytree(_originals, home.paths.models)
    return {path.stem: path for path in home.paths.models.iterdir()}


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    from tui.cli import run

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def real_pair():
    """SmolLM2 360M and 135M, converted by our own `pull` and kept between runs."""
    kept = Path(OUTSIDE.get("HOME", "/tmp"), ".cache/draftdeck-tests")
    paths = []
    for size in ("360M", "135M"):
        pulled = subprocess.run(
            [sys.executable, "-m", "tui", "pull", f"HuggingFaceTB/SmolLM2-{size}-Instruct:Q8_0"],
            env=OUTSIDE | {"DRAFTDECK_HOME": str(kept)},
            capture_output=True,
            text=True,
        )
        if pulled.returncode:
            give_up = pytest.fail if OUTSIDE.get("DRAFTDECK_REQUIRE_MODELS") else pytest.skip
            give_up(f"the test pair can't be fetched: {pulled.stderr}")
        paths.append(Path(pulled.stdout.splitlines()[-1]))
    return paths


@pytest.fixture(autouse=True)
def _untimed_choices(monkeypatch):
    """What a test gets must not depend on how busy the machine is."""
    monkeypatch.setattr("tui.native.kernel_trials.speed_over_stock", lambda _: 2.0)
    monkeypatch.setattr("tui.decoding.probe.expected_seconds", lambda _: 0)


@pytest.fixture
def usable_kernels():
    """Our kernels must work wherever the processor allows."""
    from tui.native import kernel_trials, runtime

    if "AVX2" not in runtime.features():
        pytest.skip("the kernels need AVX2")
    assert kernel_trials.problem() is None


@pytest.fixture
def own_kernels(usable_kernels):
    from tui.native import kernel_library

    with kernel_library.enabled(True):
        yield
