"""A call's id, as clients see it and as a chat template shows it."""

import hashlib
import re
import secrets

# Mistral's templates take nothing but nine letters and digits.
_TEMPLATE_ID = "[A-Za-z0-9]{9}"
_WITH_WRITTEN_ID = re.compile(rf"call_[0-9a-f]{{24}}_({_TEMPLATE_ID})")


def new(written: str | None = None) -> str:
    """A unique id. One that the model wrote is kept in it, so that the result can name it."""
    kept = f"_{written}" if written and re.fullmatch(_TEMPLATE_ID, written) else ""
    return f"call_{secrets.token_hex(12)}{kept}"


def for_template(call_id: str) -> str:
    found = _WITH_WRITTEN_ID.fullmatch(call_id)
    return found[1] if found else hashlib.sha256(call_id.encode()).hexdigest()[:9]
