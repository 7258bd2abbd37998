"""draftdeck. These modules are internal: the command line and the files are the interface."""

__version__ = "0.1.0"
