"""One module for each protocol. Each reads a body into a `ClientRequest`, and has a `Writer`."""
