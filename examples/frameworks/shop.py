"""The tools, the policy and the model's script that every example shares."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gate import GateConfig

Turn = Sequence[tuple[str, dict[str, Any]]]
"""Tool calls that the model makes at once."""

POLICY = GateConfig.from_file(Path(__file__).with_name("gate.yaml"))
REQUEST = "Refund 20 dollars on order 17"
SCRIPT: list[Turn] = [[("issue_refund", {"order_id": "17", "amount": amount})] for amount in (20, 900)]


def issue_refund(order_id: str, amount: int) -> str:
    """Refund part of an order."""
    print(f"refunded {amount} on order {order_id}")
    return "done"
