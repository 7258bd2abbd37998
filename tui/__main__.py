"""The entry point. It imports next to nothing until Ctrl+C is safe."""

import _signal  # type: ignore[import-not-found]  # `signal` itself takes 5 ms to import
import os


def main() -> None:
    # A KeyboardInterrupt in the middle of an import comes out as any error, or is lost. Commands
    # with something to tidy up put in a handler of their own.
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
        _signal.signal(_signal.SIGINT, lambda number, _: os._exit(128 + number))
    from tui import cli

    cli.main()


if __name__ == "__main__":
    main()
