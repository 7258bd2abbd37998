"""General widgets, which don't depend on models or chats."""
