"""A tenant's barrier, as its window fills."""

from collections.abc import Iterator

from benchmarks.decisions import guard, own_refunds, refunds
from benchmarks.timing import Figure, medians, versus

BARRIERS = {"daily": {"tools": ["issue_refund"], "sum": "args.amount", "limit": 10**12, "window": "24h"}}


def limited(earlier: int) -> float:
    with guard(barriers=BARRIERS) as decide:
        return refunds(decide, 200, earlier)


def figures() -> Iterator[Figure]:
    times = medians({"few": lambda: limited(10), "many": lambda: limited(20_000), "none": lambda: own_refunds(200, 10)})
    yield Figure(
        "20,000 calls in the window / 10", times["many"] / times["few"], "<=", 1.2, versus(times["many"], times["few"])
    )
    yield Figure("with a barrier / without", times["few"] / times["none"], detail=versus(times["few"], times["none"]))
