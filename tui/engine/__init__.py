"""The engine: its thread, the loaded models, and the path from a request to a reply."""
