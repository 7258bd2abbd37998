"""An OpenAI-compatible HTTP server for the session's target and draft."""

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080
KEY_VARIABLE = "DRAFTDECK_API_KEY"
