"""The open chat: sending, queueing, writing replies and saving them."""
