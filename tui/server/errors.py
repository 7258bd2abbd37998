"""Failures, in OpenAI's shape."""

import logging

from starlette.responses import JSONResponse

from tui.errors import BadSchema, Cancelled, DeckError, explain
from tui.prompt.builder import TooLong
from tui.runner.engine import NoModel
from tui.session.requests import Overloaded
from tui.text import wellformed

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(DeckError):
    def __init__(
        self, message: str, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


def as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case TooLong():
            return Refusal(str(error), code="context_length_exceeded")
        case BadSchema():
            return Refusal(str(error), param="response_format")
        case Overloaded():
            return Refusal(str(error), 429)
        case NoModel():
            return Refusal(str(error), 503)
        case Cancelled():
            return Refusal("The model was changed or unloaded. Try again.", 503)
    if not isinstance(error, DeckError):
        logging.getLogger("draftdeck.server").error("a request failed", exc_info=error)
    return Refusal(explain(error), 500)


def error_body(refusal: Refusal) -> dict[str, object]:
    usual = "invalid_request_error" if refusal.status < 500 else "server_error"
    facts = {
        "type": _TYPES.get(refusal.status, usual),
        "param": refusal.param and wellformed(refusal.param),
        "code": refusal.code,
    }
    return {"error": {"message": wellformed(str(refusal)), **facts}}


def error_response(error: Exception) -> JSONResponse:
    refusal = as_refusal(error)
    return JSONResponse(error_body(refusal), refusal.status)
