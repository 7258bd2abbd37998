"""All that a front end can do: choose a pairing, send, queue, branch and race."""
