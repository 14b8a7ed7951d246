"""The process that the `graphwright` command starts."""

import gc
import sys

from graphwright.cli import main


def run() -> None:
    gc.disable()
    status = main()
    gc.freeze()  # or Python would search the whole model for garbage just before it exits
    sys.exit(status)


if __name__ == "__main__":
    run()
