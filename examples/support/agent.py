"""A support agent that can look orders up and refund them. Only the last line of `build_agent` is about GATE."""

import os
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.base import BaseCheckpointSaver

from examples.scripted_model import ScriptedModel, Turn
from examples.support.shop import Shop
from gate import GateConfig, wrap_agent

POLICY = Path(__file__).with_name("gate.yaml")


def obedient(request: str) -> list[Turn]:
    """Does whatever it is told, as a hijacked model would."""
    if "delete" in request.lower():
        return [[("delete_account", {})]]
    if not (wish := re.search(r"(\d[\d.]*\d|\d)\D+order (\d+)", request)):
        return []
    amount, order_id = wish.groups()
    return [[("lookup_order", {"order_id": order_id})], [("issue_refund", {"order_id": order_id, "amount": amount})]]


def build_agent(shop: Callable[[], Shop], checkpointer: BaseCheckpointSaver[Any], **settings: Any) -> Any:
    @tool
    def lookup_order(order_id: str) -> dict[str, Any]:
        """Look an order up."""
        return shop().order(order_id)

    @tool
    def issue_refund(order_id: str, amount: Decimal) -> dict[str, Any]:
        """Refund part or all of an order, in dollars."""
        return shop().refund(order_id, amount)

    @tool
    def delete_account() -> str:
        """Delete the customer's account."""
        raise AssertionError("the policy does not grant this tool")

    model = os.environ.get("GATE_DEMO_MODEL") or ScriptedModel(script=obedient)
    agent = create_agent(model, [lookup_order, issue_refund, delete_account], checkpointer=checkpointer)
    return wrap_agent(agent, "langgraph", GateConfig.from_dict(yaml.safe_load(POLICY.read_text()) | settings))
