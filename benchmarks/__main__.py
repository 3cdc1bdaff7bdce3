"""`make bench`, or `make bench ONLY=decisions`. Exits with 1 if a target is missed."""

import importlib
import sys

SUITES = [
    "decisions",
    "wrapping",
    "loops",
    "sizes",
    "contracts",
    "stores",
    "flow",
    "barriers",
    "semantic",
    "proxy",
    "hooks",
    "server",
    "wide",
    "wide_loops",
    "agentdojo",
]


def main() -> int:
    met = True
    for name in sys.argv[1:] or SUITES:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"{name}: {suite.__doc__}", flush=True)
        for figure in suite.figures():
            print(figure, flush=True)
            met &= figure.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
