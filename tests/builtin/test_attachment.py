"""How built-in contracts attach to tools, and what they all share."""

import random
import threading

import pytest
from helpers import attempt, config, fault, monitor

from gate import PolicyError
from gate.security import smart_contracts as contracts

DEFAULTS = {
    "sql_query": ("SQLQueryContract", {"query": "DROP TABLE t"}),
    "http_request": ("HTTPRequestContract", {"url": "http://localhost"}),
    "send_email": ("EmailSendContract", {"to": "a@example.com"}),
    "code_execute": ("CodeExecutionContract", {"code": "eval(x)"}),
    "admin_tool": ("AdminToolContract", {"action": "delete_user"}),
}


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_default_contract_can_be_replaced_or_removed(name):
    (kind, args), guard = DEFAULTS[name], monitor()
    verdict, contract = attempt(guard, name, args), guard.contract_registry.get_contract(name)
    assert (verdict.checks_failed, verdict.details["contract"], type(contract).__name__) == (["contracts"], kind, kind)
    assert attempt(monitor(tools={name: {contract.key: False}}), name, args) is None

    guard.contract_registry.register_contract("other", contract)
    guard.contract_registry.register_contract(name, contracts.BaseSmartContract())
    assert attempt(guard, name, args) is None and attempt(guard, "other", args) is not None
    guard.contract_registry.unregister_contract("other")
    assert attempt(guard, "other", args) is None and attempt(monitor(), name, args) is not None


def test_what_the_policy_says_outlasts_the_registry():
    guard = monitor(tools={"sql_*": {"sql": {"statements": ["drop"], "tables": ["t"]}}})
    assert attempt(guard, "sql_query", {"query": "DROP TABLE t"}) is None
    guard.contract_registry.unregister_contract("sql_query")
    assert attempt(guard, "sql_query", {"query": "DROP TABLE u"}).details["rule"] == "sql.tables"


def test_a_built_in_class_takes_settings_and_extra_checks():
    class Mail(contracts.EmailSendContract):
        @contracts.precondition
        def signed(self, action, state):
            return "body" in action.tool_args

    guard = monitor()
    guard.contract_registry.register_contract("send_email", Mail(domains=["example.com"]))
    calls = [{"to": "a@example.org"}, {"to": "a@example.com"}, {"to": "a@example.com", "body": "Hi"}]
    assert [getattr(attempt(guard, "send_email", args), "details", {}).get("rule") for args in calls] == [
        "email.domains",
        "signed",
        None,
    ]
    with pytest.raises(PolicyError, match="did you mean `domains`"):
        Mail(domain=["example.com"])


@pytest.mark.parametrize(
    "settings",
    [{"sql": {"dialect": "postgresql"}}, {"sql": {"max_rows": 0}}, {"path": {"deny": ["["]}}, {"http": "yes"}],
)
def test_bad_settings_do_not_load(settings):
    with pytest.raises(PolicyError, match=r"tools\.tool\."):
        config(tools={"tool": settings})


def test_a_nested_argument_can_be_checked_and_a_missing_one_blocks():
    guard = monitor(tools={"tool": {"sql": {"arg": "job.query"}}})
    assert attempt(guard, "tool", {"job": {"query": "SELECT 1"}}) is None
    assert "args.job.query is missing" in attempt(guard, "tool", {"query": "SELECT 1"}).reason


def test_escalating_shows_every_fault_but_still_blocks_what_cannot_be_parsed():
    guard = monitor(tools={"run": {"shell": {"on_fail": "escalate"}}})
    verdict = attempt(guard, "run", {"command": "ls > out; rm x"})
    assert (verdict.decision, verdict.details["rules"]) == (
        "escalate",
        ["shell.roots", "shell.programs", "shell.programs"],
    )
    assert attempt(guard, "run", {"command": "ls 'open"}).decision == "block"


def chain(start, link, end="", close="", size=70_000):
    count = size // len(link + close)
    return start + link * count + end + close * count


LARGE = {
    "sql": [
        chain("SELECT 1", "+1"),
        chain("SELECT 1", "+1", size=1_000_000),
        chain("SELECT 1", " UNION SELECT 1"),
        chain("SELECT 1 WHERE a", " OR a=1"),
        chain("SELECT 1 WHERE a OR (a", " AND a=a", ")"),
        chain("SELECT a", "::int"),
        chain("SELECT a", "[1]"),
        chain("SELECT a::int", "[]"),
        chain("SELECT ", "(", "1", ")"),
        chain("SELECT ", "NOT ", "1"),
        chain("SELECT ", "CASE WHEN ", "1"),
        chain("SELECT 1 FROM t", " JOIN t"),
        chain("", "EXPLAIN ", "SELECT 1"),
        chain("SELECT 1 FROM ", "(", "x y z", ")", size=78),
        chain("SELECT ", "CAST(", "x y z", ")", size=230),
    ],
    "code": [
        *(chain("x", link) for link in ["+1", ".a", "()", "[0]", "**x", " if x else x", " and x", "=x"]),
        *(
            chain("", link, "1", close)
            for link, close in ["()", "[]", ("-", ""), ("not ", ""), ("lambda:", ""), ("f'{", "}'")]
        ),
        chain("if x: pass\n", "elif x: pass\n"),
        chain("", "(", size=99_000),
    ],
    "shell": [
        *(chain("ls", link) for link in ["|ls", "&&ls", ";ls", " a", " <a", " {a,b}", " $(ls)", "]"]),
        *(
            chain("", link, "ls", close)
            for link, close in [("$(", ")"), ("( ", " )"), ("{ ", ";}"), ("! ", ""), ("sudo ", "")]
        ),
        *(
            chain("ls ", link, "", close)
            for link, close in [("${a[", "]}"), ('"$(', ')"'), ("$((", "))"), ("$( ')' ", "")]
        ),
        chain("", "if ls; then ", "ls", "; fi"),
        chain("", "case x in x) ", "ls", "\nesac"),
        chain("[[ a", " && a", " ]]"),
        chain("", "eval ", "ls"),
        chain("ls $(ls '", ")", "')"),
        chain("sort -", "r"),
    ],
    "http": [chain("http://", "a.", "com"), chain("http://example.com", "/..")],
    "email": [chain("", "(", "a@example.com", ")"), chain("", "a@example.com,")],
    "path": [chain("", "a/"), chain("", "../")],
    "admin": [chain("list", "_a")],
}
SETTINGS = {
    "sql": {"tables": ["t"], "max_rows": 5},
    "shell": {"programs": ["ls", "sudo", "eval", "sort"]},
    "http": {"resolve": False},
}


@pytest.mark.parametrize(
    ("kind", "text"), [(kind, text) for kind in LARGE for text in LARGE[kind]], ids=lambda text: text[:24]
)
def test_a_large_input_gets_a_verdict_on_a_small_stack(kind, text):
    verdicts, usual = [], threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(
            target=lambda: verdicts.append(fault(kind, text, **SETTINGS.get(kind, {}))), daemon=True
        )
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert len(verdicts) == 1


@pytest.mark.parametrize("kind", LARGE)
def test_no_scrambled_input_breaks_a_parser(kind):
    chance = random.Random(1)
    pieces = [text[start : start + 9] for text in LARGE[kind] for start in range(0, 30, 3)] + [*"'\"\\\n\0é😀$`#/*-;"]
    guard = monitor(tools={"tool": {kind: {"arg": "input", **SETTINGS.get(kind, {})}}})
    for _ in range(1500):
        text = "".join(piece[: chance.randint(1, 9)] for piece in chance.choices(pieces, k=chance.randint(0, 8)))
        assert getattr(attempt(guard, "tool", {"input": text}), "code", None) != "INTERNAL_ERROR", text
