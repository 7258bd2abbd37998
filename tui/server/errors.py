"""Failures, in OpenAI's shape."""

import logging

from starlette.responses import JSONResponse

from tui.base.errors import BadSchema, Cancelled, DeckError, explain
from tui.base.text import wellformed
from tui.engine.engine import NoModel
from tui.prompt.builder import TooLong
from tui.session.serving import Overloaded

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class HttpError(DeckError):
    def __init__(
        self, message: str, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


def as_http_error(error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
        case TooLong():
            return HttpError(str(error), code="context_length_exceeded")
        case BadSchema():
            return HttpError(str(error), param="response_format")
        case Overloaded():
            return HttpError(str(error), 429)
        case NoModel():
            return HttpError(str(error), 503)
        case Cancelled():
            return HttpError("The model was changed or unloaded. Try again.", 503)
    logging.getLogger("draftdeck.server").error("a request failed", exc_info=error)
    return HttpError(explain(error), 500)


def error_body(refusal: HttpError) -> dict[str, object]:
    usual = "invalid_request_error" if refusal.status < 500 else "server_error"
    facts = {
        "type": _TYPES.get(refusal.status, usual),
        "param": refusal.param and wellformed(refusal.param),
        "code": refusal.code,
    }
    return {"error": {"message": wellformed(str(refusal)), **facts}}


def error_response(error: Exception) -> JSONResponse:
    refusal = as_http_error(error)
    return JSONResponse(error_body(refusal), refusal.status)
