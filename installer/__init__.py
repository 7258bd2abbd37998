"""Installing llama-cpp-python into the checkout's environment, with only the standard library."""
