"""What can grow in a deployment, and how far."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Size:
    tools: int = 10
    rules: int = 2
    history: int = 0
    conversations: int = 0
    result_bytes: int = 80

    def policy(self, **settings: object) -> dict[str, Any]:
        others = {f"tool_{n}": {"effect": "write", "require": {"small": f"args.n < {n}"}} for n in range(self.tools)}
        rules = {f"rule_{n}": f'args.order != "banned {n}" && args.n >= 0' for n in range(self.rules)}
        read = {"effect": "read", "require": rules, "ensure": {"clean": '!result.contains("SECRET")'}}
        profile = {"agent_id": "bench", "allowed_tools": [*others, "read"], "resource_budget": {"max_steps": 10**9}}
        return {"agent_profile": profile, "tools": {**others, "read": read}, **settings}

    def args(self, n: int) -> dict[str, object]:
        return {"order": f"A{n}", "n": n, "size": self.result_bytes}

    def result(self) -> str:
        return "a line\n" * (self.result_bytes // 8)


# The large size, and whether the work of a call grows with it.
LARGE = {
    "1,000 tools": ("tools", 1_000, False),
    "1,000 rules on the tool": ("rules", 1_000, True),
    "100,000 calls of history": ("history", 100_000, False),
    "10,000 conversations": ("conversations", 10_000, False),
    "a 10 MB result": ("result_bytes", 10**7, True),
}
