"""An engine whose model is in another process, for a command that needs a whole session."""

import dataclasses
from collections.abc import Callable, Sequence

from tui.engine.engine import Engine, Shared
from tui.engine.events import Notice, PlacedModel
from tui.engine.jobs import CancelToken, Job
from tui.engine.loan import Loan, Stop
from tui.engine.request import Listener, Reply, Request
from tui.message.parts import Parts


class BorrowedEngine(Engine):
    def __init__(self, key: str, shared: Shared, loan: Loan) -> None:
        super().__init__(key, shared, probes_when_idle=False)
        self.pairing, self._loan = loan.pairing, loan

    def start(
        self, request_for: Callable[[PlacedModel], Request], listeners: Sequence[Listener]
    ) -> list[Job[Reply]]:
        loan, (listen,) = self._loan, listeners

        def write(cancel: CancelToken) -> Reply:
            assert self.pairing.target
            request = request_for(self.pairing.target)
            earlier = list(request.earlier_replies())
            loan.send(dataclasses.replace(request, earlier_replies=earlier.copy))
            with cancel.interrupting(lambda stops: loan.send(Stop()) if stops else None):
                return loan.reply(listen, lambda words: self._shared.emit(Notice(words)))

        return [self.run(write)]

    def count_tokens(self, messages: Sequence[Parts]) -> Job[list[int]]:
        return self.run(lambda _: self._loan.count_tokens(messages))
