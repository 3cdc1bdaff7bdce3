"""The built-in contracts from Python."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import sqlglot

from benchmarks.timing import Figure, medians, per_call, versus
from gate import GateConfig, GateMonitor, ToolCall

QUERIES = [
    "SELECT count(*) FROM orders",
    "SELECT id, total FROM orders WHERE status = 'open' AND note <> 'drop off' ORDER BY placed DESC LIMIT 20",
    "SELECT c.name, sum(o.total) AS spent FROM customers c JOIN orders o ON o.customer_id = c.id "
    "WHERE o.placed >= '2026-01-01' GROUP BY c.name HAVING count(*) > 2 ORDER BY spent DESC",
    "SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders WHERE total > 100 OR status = 'late')",
    "WITH monthly AS (SELECT date_trunc('month', placed) AS month, sum(total) AS sales FROM orders GROUP BY 1) "
    "SELECT month, sales, sales - lag(sales) OVER (ORDER BY month) AS change, "
    "CASE WHEN sales > 1000 THEN 'good' ELSE 'slow' END AS verdict FROM monthly",
]
LINES = {
    "email": "Dear customer {n}, order 4000{n}123 of 2027-01-02 ships for $19.99; call 555-0142 to reset a password.\n",
    "code": "def step_{n}(rows):\n    return [row.total * {n} for row in rows if row.name.startswith('a')]\n",
    "shell": 'grep -rn "item {n}" src/$(basename x) | sort -k2 | head -n 5 2>/dev/null\n',
}
SETTINGS: dict[str, dict[str, Any]] = {
    "sql": {"arg": "text", "dialect": "postgres", "tables": ["orders", "customers"]},
    "email": {"domains": ["example.com"]},
    "code": {"arg": "text", "max_length": 2_000_000},
    "shell": {"arg": "text", "programs": ["grep", "sort", "head", "basename"]},
}


def decider(kind: str, texts: list[str], repeats: int) -> Callable[[], float]:
    """Times building the call, deciding it and checking its result."""
    profile = {"agent_id": "bench", "allowed_tools": ["tool"], "resource_budget": {"max_steps": 10**6}}
    monitor = GateMonitor(GateConfig(profile, tools={"tool": {kind: SETTINGS[kind]}}))

    def sample() -> float:
        with monitor.run() as state:

            def decide(n: int) -> None:
                action = ToolCall("tool", {"text": texts[n % len(texts)], "to": "a@example.com"})
                if not (verdict := monitor.validate_action(action, state)):
                    raise AssertionError(verdict.message)
                monitor.validate_result(action, n, state)

            return per_call(decide, len(texts) * repeats)

    return sample


def text_of(kind: str, size: int) -> str:
    lines = (LINES[kind].format(n=n) for n in itertools.count())
    return "".join(itertools.islice(lines, size // len(LINES[kind]) + 1))


def figures() -> Iterator[Figure]:
    def parse(n: int) -> object:
        return sqlglot.parse_one(QUERIES[n % len(QUERIES)], read="postgres")

    times = medians({"gate": decider("sql", QUERIES, 20), "sqlglot": lambda: per_call(parse, len(QUERIES) * 4)}, 41)
    detail = versus(times["sqlglot"], times["gate"])
    yield Figure("sqlglot's parse / a whole SQL decision", times["sqlglot"] / times["gate"], ">=", 10, detail)

    for kind in LINES:
        small, large = text_of(kind, 1_000), text_of(kind, 1_000_000)
        times = medians({"small": decider(kind, [small], 200), "large": decider(kind, [large], 1)}, rounds=9)
        growth = (times["large"] / len(large)) / (times["small"] / len(small))
        detail = f"{times['large'] * 1e3:.1f} ms / {times['small'] * 1e6:.1f} µs"
        yield Figure(f"{kind}: time a byte at 1 MB / at 1 KB", growth, "<=", 2, detail)
