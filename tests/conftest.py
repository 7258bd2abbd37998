import gc
import json
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.support.hub import Hub
from tui.selftest import tiny

OUTSIDE = dict(os.environ)
# huggingface-hub reads its address when it is imported.
_hub = Hub()
os.environ.update(HF_ENDPOINT=_hub.url, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
os.environ.pop("HF_HUB_OFFLINE", None)
# By default llama.cpp's threads spin at each barrier. When another test has taken one thread's
# core, the others spin through whole time slices. OpenMP reads this when it is loaded.
os.environ["OMP_WAIT_POLICY"] = "passive"
ON_GPU = bool(os.environ.get("DRAFTDECK_TEST_GPU"))  # by `make test-gpu`
if not ON_GPU:
    os.environ.update(
        CUDA_VISIBLE_DEVICES="-1", HIP_VISIBLE_DEVICES="-1", GGML_VK_VISIBLE_DEVICES=""
    )
# Without bytecode files, every process that a test starts would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


# `make test-quick` leaves out the tests whose ids start so. `make test` starts them first.
SLOW = (
    "kernels/test_build.py",
    "session/test_random_actions.py",
    "e2e/",
    "mcp_tools/",
    "test_installer.py",
    "selftest/",
    "ui/test_pairing.py",
    "ui/test_looks.py",
    "ui/test_transcript.py",
    "ui/test_chat.py",
    "released/test_released_answers.py",
    "hub/test_pull.py",
    "hub/test_names.py::test_a_tag_gives_its_file",
    "cli/test_shell.py",
    "server/test_models_by_name.py",
    "engine/test_batching.py::test_any_traffic",
    "engine/test_schema.py::test_replies_validate",
    "test_fuzz.py",
    "decoding/test_decoder.py::test_no_drafter_changes_the_reply",
    "ui/test_images_and_tools.py",
    "decoding/test_sampling.py::test_speculative_replies_follow",
)
# Most cases here load or simulate a model, so `make test-quick` runs only each test's first case.
SAMPLED = (
    "bench/",
    "cli/",
    "decoding/test_cross_tokenizer.py",
    "decoding/test_exactness.py",
    "decoding/test_planner.py",
    "engine/",
    "kernels/test_models.py",
    "library/test_memory.py",
    "library/test_needs.py",
    "prompt/test_reasoning.py",
    "prompt/test_tool_calls.py::test_whatever_the_grammar_allows",
    "server/",
    "session/",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    def rank(item):
        path = item.nodeid.removeprefix("tests/")
        return next((at for at, slow in enumerate(SLOW) if path.startswith(slow)), len(SLOW))

    seen = set()
    for item in items:
        test = item.nodeid.removeprefix("tests/").partition("[")[0]
        later_case = test in seen and test.startswith(SAMPLED)
        seen.add(test)
        if later_case or rank(item) < len(SLOW) or item.get_closest_marker("real"):
            item.add_marker("slow")
    items.sort(key=rank)
    left_out = "cpu" if ON_GPU else "gpu"
    items[:] = [item for item in items if not item.get_closest_marker(left_out)]


def pytest_sessionstart():
    if ON_GPU:
        from tui.native import devices

        if all(device.kind == "cpu" for device in devices.local()):
            pytest.exit(
                "llama.cpp finds no GPU here. docs/gpus.md says how to get a build that does.", 1
            )


def pytest_collection_finish():
    gc.freeze()  # so that garbage collections skip the imported modules and the collected tests


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """An xdist worker inherits the environment as changed above, so it is sent the original."""
    node.workerinput["outside"] = OUTSIDE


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


@pytest.fixture(scope="session")
def _remembering_dry_run(_originals):
    """llama.cpp's dry run, done only once for all the copies of each of the originals."""
    from tui.library.measure_memory import _dry_run

    originals, answers = {path.read_bytes() for path in _originals.iterdir()}, {}
    sizes = set(map(len, originals))

    def dry_run(model, trials, as_head):
        path = Path(model.path)
        data = path.read_bytes() if path.is_file() and path.stat().st_size in sizes else None
        if data not in originals:
            return _dry_run(model, trials, as_head)
        if not answers.get(key := (data, *trials, as_head)):
            answers[key] = _dry_run(model, trials, as_head)
        return answers[key]

    return dry_run


@pytest.fixture
def models(home, _originals, _remembering_dry_run, monkeypatch):
    """A library of a target (big), a draft (small) and a model with another tokenizer (foreign)."""
    monkeypatch.setattr("tui.library.measure_memory._dry_run", _remembering_dry_run)
    shutil.copytree(_originals, home.paths.models)
    return {path.stem: path for path in home.paths.models.iterdir()}


@pytest.fixture(scope="session", autouse=True)
def _reused_sandboxes():
    """An engine takes over the chat template process of a closed one. Starting it takes 0.15 s."""
    from tui.prompt.template import Sandbox

    idle = []

    class Borrowed:
        def __init__(self):
            self._sandbox = idle.pop() if idle else Sandbox()

        def __getattr__(self, name):
            return getattr(self._sandbox, name)

        def close(self):
            idle.append(self._sandbox)
            self._sandbox = Sandbox()  # which starts no process unless it is used

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tui.engine.engine.Sandbox", Borrowed)
        patch.setattr("tui.engine.foreign_model.Sandbox", Borrowed)
        yield
    for sandbox in idle:
        sandbox.close()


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

    yield invoke
    # A command turns on the log, which would take llama.cpp's lines in every later test.
    logging.getLogger("draftdeck").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def fetched(pytestconfig):
    """Runs Python with these arguments to fetch a file from the real hub, and gives its path.

    What is fetched is kept between runs.
    """
    outside = getattr(pytestconfig, "workerinput", {}).get("outside", OUTSIDE)
    kept = Path(outside.get("HOME", "/tmp"), ".cache/draftdeck-tests")
    kept.mkdir(parents=True, exist_ok=True)

    def fetch(*arguments):
        with FileLock(kept / "pull.lock"):  # one worker downloads, and the others find the file
            done = subprocess.run(
                [sys.executable, *arguments],
                env=outside | {"DRAFTDECK_HOME": str(kept)},
                capture_output=True,
                text=True,
            )
        if done.returncode:
            give_up = pytest.fail if outside.get("DRAFTDECK_REQUIRE_MODELS") else pytest.skip
            give_up(f"{arguments[-1]} can't be fetched: {done.stderr}")
        return Path(done.stdout.splitlines()[-1])

    return fetch


@pytest.fixture(scope="session")
def real_pair(fetched):
    """SmolLM2 360M and 135M, converted by our own `pull`."""
    names = (f"HuggingFaceTB/SmolLM2-{size}-Instruct:Q8_0" for size in ("360M", "135M"))
    return [fetched("-m", "tui", "pull", name) for name in names]


@pytest.fixture(scope="session")
def real_granite(fetched):
    return fetched("-m", "tui", "pull", "ibm-granite/granite-4.0-350m:Q8_0")


@pytest.fixture(autouse=True)
def _untimed_choices(monkeypatch):
    """What a test gets must not depend on how busy the machine is."""
    monkeypatch.setattr("tui.native.kernel_checks.speed_over_stock", lambda _: 2.0)
    monkeypatch.setattr("tui.decoding.probe.expected_seconds", lambda _: 0)
    monkeypatch.setattr("tui.decoding.planning.planner._PREPARING_SECONDS", 60)


@pytest.fixture
def usable_kernels():
    """Our kernels must work wherever the processor allows."""
    from tui.native import kernel_checks, runtime

    if "AVX2" not in runtime.features():
        pytest.skip("the kernels need AVX2")
    assert kernel_checks.problem() is None


@pytest.fixture
def own_kernels(usable_kernels):
    from tui.native import kernel_library

    with kernel_library.enabled(True):
        yield
