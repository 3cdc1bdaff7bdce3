import pytest
from helpers import attempt, monitor
from services import receiver
from standardwebhooks import Webhook
from stores import LARGE, eventually, records

from gate import ToolCall

SECRET = "whsec_c2l4dGVlbi1ieXRlcy1vci1tb3JlLWhlcmU="
ARGS = {"amount": 500, "card": "4111 1111 1111 1111", "memo": "<!channel> *now*"}
pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def asking(store, *notify, tenant="acme", **settings):
    guard = monitor(tools=LARGE, store=store, approvals={"notify": list(notify), **settings})
    with guard.run(tenant_id=tenant) as state:
        return guard, guard.validate_action(ToolCall("pay", ARGS), state).request_id


def test_a_webhook_is_signed_masked_and_retried(store):
    with receiver(503) as (url, posts):
        guard, request_id = asking(store, {"webhook": url, "secret": SECRET})
        eventually(lambda: len(posts) == 2)
        guard.approval_queue.approve(request_id, "grace")
        eventually(lambda: len(posts) == 3)
    events = [Webhook(SECRET).verify(text, headers) for headers, text, _ in posts]
    assert [event["type"] for event in events] == ["approval.pending", "approval.pending", "approval.approved"]
    assert posts[0][0]["webhook-id"] == posts[1][0]["webhook-id"] and "4111 1111" not in repr(posts)


def test_slack_gets_plain_text_for_its_own_tenants(store):
    with receiver() as (url, posts), receiver() as (other, strays):
        _guard, request_id = asking(store, {"slack": url, "tenants": ["acme"]}, {"slack": other, "tenants": ["globex"]})
        ((_, text, message),) = eventually(lambda: posts)
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
    assert request_id in text and "<!channel>" not in text and "4111 1111" not in text and strays == []


def test_pagerduty_is_triggered_and_resolved(store):
    with receiver(202, 202) as (url, posts):
        guard, request_id = asking(store, {"pagerduty": "routing-key", "url": url})
        eventually(lambda: posts)
        guard.approval_queue.reject(request_id, "grace")
        eventually(lambda: len(posts) == 2)
    assert [(event["event_action"], event["dedup_key"]) for *_, event in posts] == [
        (action, f"gate-{request_id}") for action in ("trigger", "resolve")
    ]


def test_a_failed_notice_is_recorded_and_never_approves(store):
    with receiver(404) as (url, posts):
        guard = monitor(tools=LARGE, store=store, approvals={"notify": [{"slack": url}], "expires": 1})
        assert attempt(guard, "pay", ARGS).code == "APPROVAL_EXPIRED"
    (failure,) = records(store, "--decision", "failed")
    assert len(posts) == 1 and "404" in failure["reason"] and url not in failure["reason"]
