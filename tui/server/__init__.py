"""OpenAI's protocol over HTTP, for the session's pair."""

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080
KEY_VARIABLE = "DRAFTDECK_API_KEY"
