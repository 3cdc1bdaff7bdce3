import pytest
from helpers import attempt, monitor, recorder, refusal

SCOPE = {
    "allowed_databases": ["shop", "wiki"],
    "allowed_tables": {"shop": ["orders"]},
    "allowed_api_endpoints": ["api.example.com", "*.example.org", "https://files.example.net/public"],
}


@pytest.mark.parametrize(
    ("tool", "code"),
    [
        ("search", None),
        ("docs_read", None),
        ("docs_delete", "TOOL_FORBIDDEN"),
        ("Search", "TOOL_NOT_ALLOWED"),
        ("search\n", "TOOL_NOT_ALLOWED"),
        ("has_rules", "TOOL_NOT_ALLOWED"),
    ],
)
def test_only_allowed_tools_grants_a_tool(tool, code):
    guard = monitor(["search", "docs_*"], profile={"forbidden_tools": ["*_delete"]}, tools={"has_rules": {}})
    assert getattr(attempt(guard, tool, {}), "code", None) == code


def test_an_empty_list_allows_nothing():
    assert attempt(monitor([]), "search", {}).checks_failed == ["privilege"]


@pytest.mark.parametrize(
    "args",
    [
        {"source": "shop.orders"},
        {"source": '"Shop"."Orders"'},
        {"source": "shop.orders.total"},
        {"source": "wiki.anything"},
        {"table": "orders", "database": "shop"},
        *({"q": text} for text in ["report.pdf", "3.14", "v1.2", "example.com", "a@b.co", "Hello. Bye.", "a/b.c"]),
        {"username": "first.last", "name": "first.last", "city": "St.Louis"},
        {"url": "https://API.example.com./v1?next=https://other.example"},
        {"url": "http://a.b.example.org:8080"},
        {"url": "https://files.example.net/public/a.txt"},
        {"note": "https://api.example.com is down again"},
        {"note": "HTTP: the protocol"},
    ],
)
def test_arguments_inside_the_data_scope_pass(args):
    assert attempt(monitor(profile={"data_scope": SCOPE}), "query", args) is None


@pytest.mark.parametrize(
    "args",
    [
        {"source": "shop.salaries"},
        {"source": "hr.salaries"},
        {"job": {"inputs": ["shop.orders", " hr.salaries"]}},
        {"table": "hr.log"},
        {"table": "salaries", "database": "shop"},
        {"database": "hr"},
        {"table": "shop.orders.x, hr.salaries"},
        {"table": {"name": b"hr.salaries"}},
        {"url": "//evil.example/x"},
        {"url": "file:///x"},
        {"url": "https://api.example.com.evil.example/"},
        {"url": "https://example.org/"},
        {"url": "https://api.example.com@evil.example/"},
        {"url": "https://api.example.com @evil.example/"},
        {"url": "https://api.example.com\\@evil.example/"},
        {"url": "https://api.example.com\n.evil.example/"},
        {"url": " \tht\ntps://evil.example/"},
        {"url": "https:evil.example"},
        {"url": "http://files.example.net/public"},
        {"url": "https://files.example.net/publicity"},
        {"url": "https://files.example.net/private/%2e%2e/public/a"},
        {"url": "https://files.example.net/public/../private"},
        {"url": "https://files.example.net/public/..%2Fprivate"},
    ],
)
def test_arguments_outside_the_data_scope_are_refused(args):
    assert attempt(monitor(profile={"data_scope": SCOPE}), "query", args).code == "OUT_OF_SCOPE"
    assert attempt(monitor(), "query", args) is None


def test_resource_args_replaces_the_guess():
    scope = {"allowed_tables": {"shop": ["orders"]}}
    guard = monitor(profile={"data_scope": scope}, tools={"query": {"resource_args": ["from"]}})
    assert attempt(guard, "query", {"from": "orders", "expr": "os.path"}) is None
    assert "allowed: shop.orders" in attempt(guard, "query", {"from": "salaries"}).reason


def test_cost_adds_exactly_and_leaves_free_tools_alone(ran):
    guard = monitor(budget={"max_cost_usd": 0.3}, tools={"paid": {"cost_usd": 0.1}})
    paid = recorder(guard, ran, "paid")
    with guard.run():
        for n in range(3):
            paid(n=n)
        assert "spent $0.3 of $0.3" in refusal(paid).reason
        recorder(guard, ran, "free")()
    assert ran == ["paid"] * 3 + ["free"]
