"""The `gate` command."""

import signal
import sys

from gate import _native


def main() -> None:
    # Python's handler only sets a flag, which the native program would never look at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(sys.argv))


if __name__ == "__main__":
    main()
