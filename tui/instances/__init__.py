"""An instance is a running app or server. Other commands reach it through its control socket."""
