"""Command handlers. A method named `do_NAME` handles the command NAME."""
