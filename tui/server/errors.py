"""Each failure's HTTP status, and its body in OpenAI's and Anthropic's shapes."""

import json
import logging
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from tui.base.errors import (
    BadSchema,
    BadTool,
    Cancelled,
    DeckError,
    OutOfMemory,
    UsageError,
    explain,
)
from tui.base.text import wellformed
from tui.engine.engine import NoModel
from tui.library.projectors import CannotSee
from tui.message.images import BadImage
from tui.prompt.builder import TooLong
from tui.prompt.infill import NoInfill
from tui.session.models.offers import NoSuchModel
from tui.session.serving import Overloaded

Json = dict[str, Any]

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = {**_TYPES, 404: "not_found_error", 413: "request_too_large"}


class HttpError(DeckError):
    def __init__(
        self, message: str, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(wellformed(message))
        self.status, self.param, self.code = status, param, code


def as_http_error(error: BaseException) -> HttpError:
    match error:
        case HttpError():
            return error
        case HTTPException():
            return HttpError(f"{error.detail}.", error.status_code)
        case ClientDisconnect():
            return HttpError("The client has disconnected.")
        case TooLong():  # LiteLLM and LangChain look for the words "prompt is too long"
            return HttpError(
                f"The prompt is too long: {error.sizes}. Shorten it, or serve with a larger `-c`.",
                code="context_length_exceeded",
            )
        case BadTool():
            return HttpError(str(error), param="tools")
        case BadSchema():
            return HttpError(str(error), param="response_format")
        case CannotSee() | BadImage():
            return HttpError(str(error), param="messages")
        case NoSuchModel():
            return HttpError(str(error), 404, "model", "model_not_found")
        case UsageError() | NoInfill():
            return HttpError(str(error))
        case RecursionError():
            return HttpError("The request is nested too deeply.")
        case Overloaded():
            return HttpError(str(error), 429)
        case NoModel() | OutOfMemory():
            return HttpError(str(error), 503)
        case Cancelled():
            return HttpError("The model was changed or unloaded. Try again.", 503)
    logging.getLogger("draftdeck.server").error("a request failed", exc_info=error)
    return HttpError(explain(error), 500)


def openai_error(error: HttpError) -> Json:
    default_type = "invalid_request_error" if error.status < 500 else "server_error"
    kind = _TYPES.get(error.status, default_type)
    return {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    }


def anthropic_error(error: HttpError) -> Json:
    default_type = "invalid_request_error" if error.status < 500 else "api_error"
    kind = _ANTHROPIC_TYPES.get(error.status, default_type)
    return {"type": "error", "error": {"type": kind, "message": str(error)}}


def as_json(value: object) -> str:
    """In ASCII, which reads right whatever a client takes for the encoding or for a line's end."""
    return json.dumps(value, separators=(",", ":"))


def json_response(value: object, status: int = 200) -> Response:
    return Response(as_json(value), status, media_type="application/json")


def error_response(error: HttpError, path: str) -> Response:
    is_anthropic = path.removeprefix("/v1").startswith("/messages")
    return json_response((anthropic_error if is_anthropic else openai_error)(error), error.status)
