"""Putting llama-cpp-python into the checkout's environment. It uses the standard library only."""
