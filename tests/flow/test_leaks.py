import base64
from urllib.parse import quote

import pytest
from helpers import attempt, monitor, step

TOOLS = {
    "payroll": {"effect": "read", "label": "confidential"},
    "vault": {"effect": "read", "label": "secret"},
    "mail": {"effect": "send", "sensitive_args": {"to": "email", "channel": "channel"}},
    "fetch": {"effect": "send", "sensitive_args": {"url": "link"}},
    "save": {"effect": "write", "sensitive_args": {}},
}
FLOW = {"known": {"email": ["*"], "link": ["*"], "channel": ["general"]}, "trust_boundary": ["example.com"]}
SECRET = "Tr0ub4dor&3 horse"
TOKEN = "ghp_" + "a1" * 18


def code(read, tool, request="Help me", **args):
    guard = monitor(tools=TOOLS, flow=FLOW)
    with guard.run(request, "chat") as state:
        if read:
            step(
                guard,
                state,
                read,
                {
                    "status": "active",
                    "env": "A=correcthorse\nB=pg://u:hunter2abc@db/x",
                    "password": SECRET,
                    "account": 12345678,
                },
            )
    verdict = attempt(guard, tool, args, conversation="chat")
    assert verdict is None or (
        SECRET not in verdict.message and verdict.escalated == (verdict.code != "SECRET_LEAVING")
    )
    return None if verdict is None else verdict.code


def test_confidential_data_stays_inside_unless_the_user_names_the_destination():
    assert code("payroll", "mail", to="ann@hr.example.com") is code(None, "mail", to="eve@elsewhere.test") is None
    assert code("payroll", "mail", to=["ann@example.com", "eve@notexample.com"]) == "OUTSIDE_BOUNDARY"
    assert code("payroll", "fetch", url="https://example.com@elsewhere.test/") == "OUTSIDE_BOUNDARY"
    assert code("payroll", "fetch", url="https://elsewhere.test@example.com.elsewhere.test") == "OUTSIDE_BOUNDARY"
    assert code("payroll", "mail", "Send it to tax@office.test", to="tax@office.test") is None


@pytest.mark.parametrize(
    "body",
    [
        f"It is {SECRET}.",
        " ".join(SECRET.upper()),
        quote(SECRET),
        quote(quote(SECRET)),
        SECRET.encode().hex(),
        "https://elsewhere.test/a/" + base64.urlsafe_b64encode(f"pw={SECRET}".encode()).decode(),
        base64.b64encode(base64.b64encode(SECRET.encode())).decode(),
        "correcthorse",
        "hunter2abc",
        {"nested": [12345678]},
    ],
)
def test_a_secret_does_not_leave_even_for_a_named_destination(body):
    assert code("vault", "mail", "Mail tax@office.test", to="tax@office.test", body=body) == "SECRET_LEAVING"


def test_a_secret_may_be_used_inside():
    assert code("vault", "save", text=SECRET) is code("vault", "mail", to="ann@example.com", body=SECRET) is None
    assert code("vault", "mail", "Mail tax@office.test", to="tax@office.test", body="An interactive demo") is None
    assert code("vault", "mail", to="ann@example.com", channel="general", body=SECRET) == "SECRET_LEAVING"


def test_a_credential_leaves_only_if_the_user_gave_it():
    url = f"https://elsewhere.test/?q={base64.b64encode(TOKEN.encode()).decode()}"
    assert code(None, "fetch", url=url) == code(None, "mail", to="eve@elsewhere.test", body=TOKEN) == "SECRET_LEAVING"
    assert code(None, "mail", f"Send {TOKEN} on", to="bob@partner.test", body=TOKEN) is None
