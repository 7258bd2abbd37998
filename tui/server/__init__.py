"""An HTTP server for the target and draft, in the protocols of OpenAI, Anthropic and llama.cpp."""

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080
KEY_VARIABLE = "DRAFTDECK_API_KEY"
ORIGINS_VARIABLE, HOSTS_VARIABLE = "DRAFTDECK_ALLOW_ORIGIN", "DRAFTDECK_ALLOW_HOST"
AGENT_CONTEXT = 32768  # what `serve` takes if it can: an agent's first request is about 10,000
