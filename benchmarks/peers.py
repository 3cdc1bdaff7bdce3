"""One policy, expressed in each peer that GATE is timed against.

Ten tools are allowed and any other is refused. A refund needs 0 < amount <= 500 and an earlier look-up of the same
order. Mail goes only to @example.com. Each factory parses everything once and starts with an empty history.

Needs `cedarpy`, `dogwood-py` and `edictum[yaml]`. Each factory imports its own, so one can be timed alone.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edictum import Edictum

Decide = Callable[[str, dict[str, Any]], bool]
"""Takes a tool's name and arguments, and says whether the call is allowed."""

TOOLS: list[str] = [
    "lookup_order",
    "issue_refund",
    "send_email",
    "search_docs",
    "get_customer",
    "list_orders",
    "track_parcel",
    "create_ticket",
    "close_ticket",
    "get_faq",
]
_UNCONDITIONAL = [tool for tool in TOOLS if tool not in ("issue_refund", "send_email")]


def _cedar_policy(looked_up: str) -> str:
    """Dogwood extends Cedar, so the two share every clause but the one about history."""
    actions = ", ".join(f'Agent::Action::"{tool}"' for tool in _UNCONDITIONAL)
    # Permits only: Cedar skips a rule that errors, so a forbid would let a malformed call through.
    return f"""
        permit (principal, action in [{actions}], resource);

        permit (principal, action == Agent::Action::"issue_refund", resource)
        when {{ context.input.amount > 0 && context.input.amount <= 500 }}
        {looked_up};

        permit (principal, action == Agent::Action::"send_email", resource)
        when {{ context.input.to like "*@example.com" }};
    """


def cedar() -> Decide:
    """cedarpy's `is_authorized`. Cedar is stateless, so the caller keeps the history and passes in the answer."""
    from cedarpy import Entities, PolicySet, is_authorized

    policies = PolicySet.from_str(_cedar_policy("when { context.looked_up }"))
    entities = Entities.from_json_str("[]")
    # Structured ids spare each request a trip through Cedar's parser.
    principal = {"type": "Agent::User", "id": "assistant"}
    resource = {"type": "Agent::Gateway", "id": "support"}
    orders: set[str] = set()

    def decide(tool: str, args: dict[str, Any]) -> bool:
        request = {
            "principal": principal,
            "action": {"type": "Agent::Action", "id": tool},
            "resource": resource,
            "context": {"input": args, "looked_up": args.get("order_id") in orders},
        }
        allowed = is_authorized(request, policies, entities).allowed
        if allowed and tool == "lookup_order":
            orders.add(args["order_id"])
        return allowed

    return decide


def dogwood() -> Decide:
    """dogwood-py's `NativeAuthorizer`, with its own temporal history.

    It records every request, refused ones too, and slows as they pile up: time it over a stated number of calls.
    """
    from dogwood.native import NativeAuthorizer

    inputs = {
        "lookup_order": "order_id: String",
        "issue_refund": "order_id: String, amount: Long",
        "send_email": "to: String",
    }
    actions = "\n".join(
        f'action "{tool}" appliesTo '
        f"{{ principal: [User], resource: [Gateway], context: {{ input: {{ {inputs.get(tool, '')} }} }} }};"
        for tool in TOOLS
    )
    # `formerly` needs a window; a day outlasts any run.
    policy = _cedar_policy("""when temporal {
        formerly within 1d (Agent::Action::"lookup_order"::request{ input.order_id: context.input.order_id })
    }""")
    authorize = NativeAuthorizer(
        policy, f"namespace Agent {{ entity User; entity Gateway; {actions} }}"
    ).authorize_request

    def decide(tool: str, args: dict[str, Any]) -> bool:
        verdict = authorize(f"Agent::Action::{tool}", 'Agent::User::"assistant"', 'Agent::Gateway::"support"', args)
        return verdict == "Allow"

    return decide


def _edictum(orders: set[str] | None) -> Edictum:
    """Load the ruleset; a refund must name one of `orders`, unless that is None."""
    from edictum import Edictum, OperationLimits, telemetry

    # edictum opens spans whenever another package has installed OpenTelemetry, and has no public switch for it.
    # This is the state of a plain install: nothing to export, and no time charged for it.
    telemetry._HAS_OTEL = False

    # A test on a missing argument is false, so each rule blocks on `not` of what it requires.
    looked_up = "" if orders is None else "- history.looked_up: {equals: true}"
    ruleset = f"""
        apiVersion: edictum/v1
        kind: Ruleset
        metadata: {{name: support}}
        defaults: {{mode: enforce}}
        rules:
          - id: known-tools
            type: pre
            tool: "*"
            when:
              tool.name: {{not_in: {json.dumps(TOOLS)}}}
            then: {{action: block, message: Unknown tool.}}
          - id: refund
            type: pre
            tool: issue_refund
            when:
              not:
                all:
                  - args.amount: {{gt: 0}}
                  - args.amount: {{lte: 500}}
                  {looked_up}
            then: {{action: block, message: Refund refused.}}
          - id: mail
            type: pre
            tool: send_email
            when:
              not:
                args.to: {{ends_with: "@example.com"}}
            then: {{action: block, message: Recipient refused.}}
    """
    selectors = None if orders is None else {"history": lambda call: {"looked_up": call.args.get("order_id") in orders}}
    guard = Edictum.from_yaml_string(ruleset, custom_selectors=selectors)
    # A session stops at 200 calls by default, and a ruleset can only lower that.
    guard.limits = OperationLimits(max_attempts=sys.maxsize, max_tool_calls=sys.maxsize)
    return guard


def edictum_evaluate() -> Decide:
    """edictum's dry run: no audit and no history, so a refund needs no look-up."""
    evaluate = _edictum(None).evaluate

    def decide(tool: str, args: dict[str, Any]) -> bool:
        return evaluate(tool, args).decision == "allow"

    return decide


def edictum_run() -> Decide:
    """edictum's full pipeline around a tool that does nothing, with its in-memory audit.

    Its counters and workflow gates cannot match one call's argument to another's, so the caller keeps the orders and
    a custom selector reads them. Take a fresh decider before 25,000 calls: the audit buffer is then full, and every
    further event copies it.
    """
    from edictum import EdictumDenied

    orders: set[str] = set()
    run = _edictum(orders).run

    def no_op(**_: Any) -> None:
        pass

    def decide(tool: str, args: dict[str, Any]) -> bool:
        # With in-memory storage the coroutine never suspends, so one step finishes it and no event loop is timed.
        call = run(tool, args, no_op)
        try:
            call.send(None)
        except EdictumDenied:
            return False
        except StopIteration:
            if tool == "lookup_order":
                orders.add(args["order_id"])
            return True
        call.close()
        raise RuntimeError("edictum's run suspended, so it now needs an event loop")

    return decide


def verify(decide: Decide, *, history: bool) -> None:
    """Raise AssertionError unless `decide` enforces the policy.

    Give it a fresh decider, and time another: this one is left with a history. With `history` false, refunds that
    lack a look-up are not tried.
    """

    def expect(allowed: bool, tool: str, **args: Any) -> None:
        # Not `assert`, which `python -O` would drop.
        if decide(tool, args) != allowed:
            raise AssertionError(f"{tool}({args}) should be {'allowed' if allowed else 'refused'}")

    expect(False, "delete_account")
    for tool in _UNCONDITIONAL:
        if tool != "lookup_order":
            expect(True, tool)

    if history:
        # Twice, because a refused refund must not count as a look-up.
        for _ in range(2):
            expect(False, "issue_refund", order_id="17", amount=100)
    expect(True, "lookup_order", order_id="17")
    if history:
        expect(False, "issue_refund", order_id="18", amount=100)
    for amount in (-1, 0, 501, "900"):
        expect(False, "issue_refund", order_id="17", amount=amount)
    expect(False, "issue_refund", order_id="17")
    for amount in (1, 250, 500):
        expect(True, "issue_refund", order_id="17", amount=amount)

    expect(True, "send_email", to="ada@example.com")
    for address in ("ada@example.org", "ada@notexample.com", "ada@example.com.test", "ada@mail.example.com"):
        expect(False, "send_email", to=address)
    expect(False, "send_email")
