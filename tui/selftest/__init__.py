"""`draftdeck doctor --check`, and the tiny models that it and the tests run."""
