"""What the benchmarks share: the models, an engine, and Markdown tables."""

import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from tui.bench import suite
from tui.config.settings import LoadSettings, Settings
from tui.engine.draft import LOOKUP, Draft
from tui.engine.engine import Engine
from tui.engine.registry import Registry
from tui.hub.transfer import Transfer
from tui.library.info import ModelInfo
from tui.session.models.fetch import find_model
from tui.session.setup.home import Home
from tui.store.paths import Paths

COMMAND = (sys.executable, "-m", "tui")
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Choices:
    target: str
    draft: str
    runs: int
    tokens: int = 128
    server: Path | None = None
    ik_server: Path | None = None
    earlier: Path | None = None
    prompts: Path | None = None
    templates: Path | None = None
    temperature: float = 0
    thinking: bool = False
    minutes: float = 10
    rows: tuple[str, ...] = ()
    llama_source: Path | None = None
    standins: tuple[str, ...] = ()
    layers: int | None = None
    keep: Path | None = None


def smol(size: str, quantization: str = "Q8_0") -> str:
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct:{quantization}"


def requantized(choices: Choices, quantization: str) -> str:
    return f"{choices.target.partition(':')[0]}:{quantization}"


def model(name: str) -> ModelInfo:
    return find_model(Home(), name, False, Transfer())


def real_text(choices: Choices) -> str:
    """Prose to read: the prompts that were given, longest first, and then the manual."""
    given = suite.from_file(choices.prompts) if choices.prompts else []
    prompts = sorted((case.turns[0].content for case in given), key=len, reverse=True)
    pages = sorted(Path(__file__).parents[1].glob("docs/*.md"))
    return "\n\n".join([*prompts, *(page.read_text(encoding="utf-8") for page in pages)])


def progress(line: str) -> None:
    """Called between two measurements, never during one."""
    print(line, file=sys.stderr, flush=True)


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [head, ["---"] * len(head), *rows]
    print(f"\n### {title}\n")
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="draftdeck-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(
    target: ModelInfo, draft: Draft = LOOKUP, load: LoadSettings | None = None
) -> Iterator[Engine]:
    """An engine in an empty home, so that it starts with nothing measured and nothing learned."""
    with scratch() as folder:
        paths = Paths(folder, folder, folder)
        with contextlib.closing(Registry(paths, lambda event: None)) as registry:
            progress(f"loading {target.name}")
            registry.main.load(target, draft, Settings(load=load or LoadSettings())).result()
            yield registry.main


def useless_draft(draft: ModelInfo, folder: Path) -> ModelInfo:
    """A copy that costs as much to run and guesses nonsense: its embeddings are shuffled."""
    path = Path(shutil.copy(draft.path, folder / "useless.gguf"))
    tensors = gguf.GGUFReader(path, "r+").tensors
    rows = next(tensor.data for tensor in tensors if tensor.name == "token_embd.weight")
    rows[:] = rows[np.random.default_rng(0).permutation(len(rows))]
    return model(str(path))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def wait_for_server(process: "subprocess.Popen[bytes]", port: int) -> str:
    """Gives a llama-server's address, once it has loaded its model."""
    url = f"http://127.0.0.1:{port}"
    while process.poll() is None:
        with contextlib.suppress(urllib.error.URLError), direct.open(f"{url}/health"):
            return url
        time.sleep(0.3)
    raise SystemExit(f"This command failed: {process.args}")
