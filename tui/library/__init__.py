"""The models on this machine: finding, describing, pairing and placing them."""
