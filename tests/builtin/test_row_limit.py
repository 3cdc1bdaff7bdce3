import contextlib
import random
import sqlite3

import psycopg
import pytest
from graphs import ASK, answers, prebuilt, secured
from helpers import monitor, refusal
from langchain_core.tools import tool

from gate import ToolCall

ROWS = 5
SETUP = "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40) " + (
    "SELECT i AS id, i * 7 % 11 AS score FROM n"
)
BODIES = [
    "SELECT id, score FROM t",
    "select distinct score, 'é; LIMIT 99' from t -- it's",
    "SELECT a.id, b.id FROM t a JOIN t b ON a.score = b.score",
    "WITH top AS (SELECT * FROM t ORDER BY id DESC LIMIT 30) SELECT score, id FROM top",
    "SELECT id, 0 FROM t UNION SELECT score, 1 FROM t",
    "SELECT id, 0 FROM t EXCEPT SELECT score, 0 FROM t",
    "SELECT score, (SELECT max(id) FROM t LIMIT 100) FROM t GROUP BY score",
]
ORDERS = ["\nORDER BY 1, 2", "\r\n/* ✓ */ ORDER BY 2 DESC, 1 DESC"]
LIMITS = ["", " LIMIT 3", " LIMIT 30", " LIMIT 30 OFFSET 4", " LIMIT 0"]
ENDS = ["", ";", " ; -- done", " -- done"]
OWN = {
    "sqlite": ["SELECT id FROM t ORDER BY id DESC " + end for end in ["LIMIT 2, 30", "LIMIT -1", "LIMIT 3 + 4"]]
    + ["VALUES (1), (2), (3), (4), (5), (6)"],
    "postgres": [
        "SELECT id FROM t ORDER BY id DESC " + end
        for end in ["LIMIT ALL", "LIMIT NULL", "OFFSET 3", "LIMIT (SELECT 9)", "FETCH FIRST 9 ROWS ONLY"]
    ]
    + ["(SELECT id FROM t ORDER BY id LIMIT 9)", "SELECT score FROM t ORDER BY score FETCH FIRST 5 ROWS WITH TIES"],
}


def limited(dialect):
    return monitor(tools={"run": {"sql": {"dialect": dialect, "tables": ["t"], "max_rows": ROWS}}})


@pytest.fixture(params=OWN)
def database(request):
    if request.param == "sqlite":
        connection = sqlite3.connect(":memory:")
    else:
        connection = psycopg.connect(request.getfixturevalue("postgres").url())
    with contextlib.closing(connection):
        connection.execute(SETUP)
        yield request.param, lambda query: connection.execute(query).fetchall()


def test_a_rewritten_query_returns_the_originals_first_rows(database):
    dialect, execute = database
    guard, chance = limited(dialect), random.Random(1)
    run = guard.tool(execute, name="run")
    combined = [body + order + limit + chance.choice(ENDS) for body in BODIES for order in ORDERS for limit in LIMITS]
    for query in combined + OWN[dialect]:
        with guard.run():
            assert run(query) == execute(query)[:ROWS], query


@pytest.mark.parametrize(
    ("dialect", "query", "rewritten"),
    [
        ("mssql", "SELECT DISTINCT a FROM t", "SELECT DISTINCT TOP 5  a FROM t"),
        (
            "mssql",
            "WITH c AS (SELECT a FROM t) SELECT TOP 90 a FROM c",
            "WITH c AS (SELECT a FROM t) SELECT TOP 5 a FROM c",
        ),
        ("mssql", "SELECT TOP (90) a FROM t", "SELECT TOP (5) a FROM t"),
        (
            "mssql",
            "SELECT a FROM t ORDER BY a OFFSET 2 ROWS",
            "SELECT a FROM t ORDER BY a OFFSET 2 ROWS FETCH NEXT 5 ROWS ONLY",
        ),
        ("mysql", "SELECT `a` FROM t LIMIT 10, 90;", "SELECT `a` FROM t LIMIT 10, 5;"),
        ("snowflake", "SELECT TOP 90 a FROM t", "SELECT TOP 5 a FROM t"),
        ("bigquery", "SELECT a FROM t LIMIT 5", "SELECT a FROM t LIMIT 5"),
    ],
)
def test_the_verdict_says_what_will_be_dispatched(dialect, query, rewritten):
    guard = limited(dialect)
    with guard.run() as state:
        verdict = guard.validate_action(ToolCall("run", {"query": query}), state)
    assert verdict.tool_args == {"query": rewritten}
    assert ("at most 5 rows" in verdict.reason) == (query != rewritten)


@pytest.mark.parametrize(
    ("result", "told"), [([[1]] * 5, True), ([[1]] * 4, False), ("[(1,), (2,)]", True), ("[1, 2]", False)]
)
def test_the_model_is_told_when_a_result_may_be_cut(ran, result, told):
    @tool
    def run(query: str):
        """Queries."""
        ran.append(query)
        return result

    agent = secured(
        prebuilt([run], [("run", {"query": "SELECT a FROM t"})]), tools={"run": {"sql": {"max_rows": ROWS}}}
    )
    (answer,) = answers(agent.invoke(ASK))
    assert (ran, answer.status) == (["SELECT a FROM t LIMIT 5"], "success")
    assert answer.text.startswith(str(result)) and ("may be cut" in answer.text) == told


def test_rules_see_the_rewritten_query_and_observing_rewrites_nothing():
    tools = {"run": {"sql": {"max_rows": ROWS}, "require": {"unlimited": '!args.query.endsWith("LIMIT 5")'}}}
    for mode in ("enforce", "observe"):
        guard = monitor(tools=tools, mode=mode)
        run = guard.tool(lambda query: query, name="run")
        with guard.run():
            assert (
                refusal(run, "SELECT 1").details["rule"] == "unlimited"
                if mode == "enforce"
                else run("SELECT 1") == "SELECT 1"
            )
