"""Errors in OpenAI's format."""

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


def error_body(http_error: HttpError) -> dict[str, object]:
    default_type = "invalid_request_error" if http_error.status < 500 else "server_error"
    fields = {
        "type": _TYPES.get(http_error.status, default_type),
        "param": http_error.param and wellformed(http_error.param),
        "code": http_error.code,
    }
    return {"error": {"message": wellformed(str(http_error)), **fields}}


def error_response(error: Exception) -> JSONResponse:
    http_error = as_http_error(error)
    return JSONResponse(error_body(http_error), http_error.status)
