"""Runs the `ampc` command that the package holds, or `tokenize`, which needs Python."""

import os
import signal
import sys

from .native import locate
from .text import command as tokenize


def main() -> None:
    if sys.argv[1:2] == ["tokenize"]:
        sys.exit(tokenize.main(sys.argv[2:]))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = locate("bin", "ampc")
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
