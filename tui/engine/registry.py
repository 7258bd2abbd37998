"""Every loaded model, by key. The user's own is one entry, and a server may load more by name."""

from collections.abc import Callable

from tui.engine.borrowed import BorrowedEngine
from tui.engine.disk_cache import CacheLimits
from tui.engine.embeddings import Embeddings
from tui.engine.engine import Engine, Shared
from tui.engine.events import Event
from tui.engine.hardware import Hardware
from tui.engine.jobs import Job
from tui.engine.kernels import KernelChoice
from tui.engine.loader import Loader
from tui.engine.loan import Loan
from tui.engine.thread import EngineThread
from tui.library.info import ModelInfo
from tui.store.paths import Paths

MAIN = "main"


class Registry:
    def __init__(
        self,
        paths: Paths,
        emit: Callable[[Event], None],
        probes_when_idle: bool = False,
        limits: CacheLimits | None = None,
        current: Callable[[ModelInfo], ModelInfo] = lambda model: model,
        loan: Loan | None = None,
    ) -> None:
        """`current` describes a model again if its file has changed."""
        self.hardware = Hardware(KernelChoice(paths.kernel_speeds))
        self.limits = limits or CacheLimits()
        self.thread = EngineThread(emit)
        loader = Loader(self.hardware, emit, current)
        self._shared = Shared(self.thread, loader, paths.cache, self.limits, emit)
        self.embeddings = Embeddings(self.thread, loader)
        self.rerankers = Embeddings(self.thread, loader)
        self.main = (
            BorrowedEngine(MAIN, self._shared, loan)
            if loan
            else Engine(MAIN, self._shared, probes_when_idle)
        )
        self.engines = {MAIN: self.main}

    def engine(self, key: str) -> Engine:
        if key not in self.engines:
            self.engines[key] = Engine(key, self._shared, probes_when_idle=True)
        return self.engines[key]

    def set_serving(self, serving: bool) -> Job[None]:
        def apply(_: object) -> None:
            self.limits.keeps_clients = serving
            for core in self.thread.cores.values():
                core.prompt_cache.drop_clients()

        return self.thread.submit(apply)

    def close(self) -> None:
        """Cancel every job, wait for them and free the models."""
        self.thread.cancel_all()
        for engine in self.engines.values():
            engine.close()
        self.embeddings.close()
        self.rerankers.close()
        self.thread.close()
