"""The engine's thread: the models in memory, and the jobs that use them."""
