import random

import pytest
from helpers import attempt, cases, fault, monitor

DIALECTS = ["generic", "postgres", "mysql", "sqlite", "mssql", "bigquery", "snowflake"]
SHOP = {"dialect": "postgres", "tables": ["orders", "shop.customers"]}


@cases(
    {
        None: [
            "SELECT * FROM orders WHERE note = 'drop off; -- or 1=1'",
            "-- the latest\nSELECT created, deleted_at, updated FROM orders;",
            "SELECT * FROM orders WHERE 1 = 1 AND (a = 1 OR b = 2)",
            "SELECT * FROM orders WHERE 1 = 0 OR a = 1 OR $1 IS NULL OR 'x' = ''",
            "SELECT a FROM orders GROUP BY a HAVING count(*) > 1 OR EXISTS (SELECT 1 FROM b)",
            "SELECT * FROM generate_series(1, 3) EXCEPT SELECT id FROM orders WHERE a LIKE '%\\_%'",
            "SELECT '/*! text */', replace(note, 'a', 'b'), pg_typeof(id) FROM orders",
            "EXPLAIN SELECT 1",
            "SHOW TABLES",
        ],
        "statements": [
            "DROP TABLE orders",
            "INSERT INTO orders VALUES (1)",
            "UPDATE orders SET a = 1 WHERE id = 1",
            "EXPLAIN ANALYZE DELETE FROM orders WHERE id = 1",
            "WITH gone AS (DELETE FROM orders WHERE id = 1 RETURNING *) SELECT * FROM gone",
            "SELECT * INTO copy FROM orders",
            "SELECT * FROM orders FOR UPDATE",
            "SELECT 1; SELECT 2",
            "SELECT 1 DELETE FROM orders",
            "COPY orders TO '/tmp/out'",
            "SET role = admin",
            "CALL cleanup()",
        ],
        "always_true": [
            f"SELECT * FROM orders WHERE id = 1 OR {branch}"
            for branch in [
                "1=1",
                "'a'='a'",
                "TRUE",
                "(2 > 1)",
                "NOT 0",
                "t.a = A",
                "id <> 1",
                "(SELECT 1)",
                "abs(-1) = 1",
            ]
        ],
        "union": ["SELECT a FROM orders UNION SELECT password FROM users"],
        "comments": ["SELECT 1 -- rest", "SELECT /* x */ 1", "SELECT 1 /*!50000 , 2 */", "/*M! SELECT 2, */ SELECT 1"],
        "functions": [
            "SELECT LOAD_FILE('/etc/passwd')",
            "SELECT pg_catalog.\"pg_read_file\"('x')",
            "SELECT ('x'::text).pg_read_file",
            "SELECT * FROM dblink('host=x', 'select 1')",
            "SELECT query_to_xml('select 1', true, true, '')",
            "SELECT 1 ORDER BY set_config('role', 'admin', false)",
            "SELECT sleep(100)",
            "SELECT * FROM read_csv('x')",
        ],
        "tables": ["SELECT * FROM 'data.csv'"],
        "syntax": ["", "SELEC 1", "SELECT 'open", "SELECT 'a\\', ' FROM users -- '", "SELECT $$; DROP TABLE a; $$"],
        "arg": [None, 7, ["SELECT 1"]],
    }
)
def test_the_default_settings(value, check):
    assert fault("sql", value) == check


@cases(
    {
        None: [
            'SELECT * FROM ORDERS o JOIN "shop".customers c ON true /* both listed */',
            "SELECT id FROM orders UNION SELECT id FROM shop.customers -- fine",
            "WITH a AS (SELECT * FROM orders), b AS (SELECT * FROM a) SELECT (SELECT 1 FROM B) FROM b",
            "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n, unnest(ARRAY[1])",
            "WITH secret AS (SELECT 1) SELECT * FROM secret",
            "SELECT extract(year FROM placed), $$it's$$ FROM orders",
        ],
        "tables": [
            "SELECT * FROM customers",
            "SELECT * FROM shop.orders",
            'SELECT * FROM "Orders"',
            'SELECT * FROM "shop.customers"',
            "SELECT * FROM ONLY secret",
            "SELECT * FROM orders UNION TABLE secret",
            "SELECT * FROM secret_rows()",
            "WITH secret AS (SELECT * FROM secret) SELECT * FROM secret",
            "WITH a AS (SELECT * FROM secret), secret AS (SELECT 1) SELECT * FROM a",
            "SELECT * FROM (WITH secret AS (SELECT 1) SELECT 1) x, secret",
            'WITH "Secret" AS (SELECT 1) SELECT * FROM secret',
            "WITH secret AS (SELECT 1) SELECT * FROM public.secret",
        ],
        "comments": ["SELECT 1 /* /* */ , (SELECT 1 FROM secret) -- */"],
    }
)
def test_a_list_of_tables(value, check):
    assert fault("sql", value, **SHOP) == check


@cases(
    {
        None: ["INSERT INTO orders SELECT * FROM orders", "DELETE FROM orders WHERE id = 1", "SELECT 1"],
        "where": [
            "DELETE FROM orders",
            "DELETE FROM orders WHERE 1 = 1",
            "DELETE FROM orders WHERE (id = id AND true)",
        ],
        "statements": [
            "UPDATE orders SET a = 1 WHERE id = 1",
            "INSERT INTO orders VALUES (1) ON CONFLICT (id) DO UPDATE SET a = 1",
            "WITH x AS (DELETE FROM orders WHERE id = 1 RETURNING id) SELECT * FROM x",
        ],
        "tables": [
            "WITH secret AS (SELECT 1) DELETE FROM secret WHERE id = 1",
            "DELETE FROM orders USING secret WHERE a",
        ],
    }
)
def test_granted_writes(value, check):
    assert fault("sql", value, statements=["insert", "delete"], **SHOP) == check


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("mysql", "SELECT * FROM orders INTO OUTFILE '/tmp/x'"),
        ("mysql", "SELECT 1 --1 UNION SELECT a FROM secret"),
        ("mysql", "WITH SECRET AS (SELECT 1) SELECT * FROM secret"),
        ("mysql", "SELECT /*+ SET_VAR(sql_mode='') */ 1"),
        ("mysql", "SELECT 1 /*!99999 ' */ UNION SELECT a FROM secret -- ' */"),
        ("mysql", "SELECT * FROM orders WHERE a = 1 || 1 = 1"),
        ("mssql", "SELECT 1 SHUTDOWN"),
        ("mssql", "SELECT * FROM OPENROWSET('a', 'b', 'c')"),
        ("sqlite", "SELECT 1 WHERE 1 IN secret"),
        ("sqlite", "SELECT * FROM pragma_table_info('secret')"),
        ("generic", "SELECT a['] FROM secret -- '] FROM orders"),
        ("postgres", "SELECT U&\"pg_read_fil\\0065\"('x')"),
        ("snowflake", "SELECT * FROM IDENTIFIER('secret')"),
        ("snowflake", "SELECT * FROM TABLE('secret')"),
        ("snowflake", "SELECT $1 FROM @stage"),
        ("bigquery", "SELECT * FROM EXTERNAL_QUERY('c', 'select 1')"),
    ],
)
def test_a_dialects_own_ways_round(dialect, query):
    assert fault("sql", query, dialect=dialect, tables=["orders"]) is not None


def test_the_data_scope_and_default_schema_apply_to_parsed_tables():
    scope = {"data_scope": {"allowed_tables": {"shop": ["orders"]}}}
    guard = monitor(profile=scope, tools={"run": {"sql": {"tables": ["shop.*"], "default_schema": "shop"}}})
    assert attempt(guard, "run", {"query": "SELECT 1 FROM orders UNION SELECT 1 FROM shop.orders"}) is None
    assert attempt(guard, "run", {"query": "SELECT 1 FROM salaries"}).details["rule"] == "sql.data_scope"
    assert "allowed: shop.orders" in attempt(guard, "sql_query", {"query": "SELECT 1 FROM orders"}).reason


def test_a_syntax_error_gives_its_position_and_cause():
    reason = attempt(monitor(), "sql_query", {"query": "SELECT *\nFROM orders WHERE )"}).reason
    assert "Expected: an expression" in reason and "Line: 2, Column: 19" in reason


PLACES = [
    "SELECT ({}) FROM orders",
    "SELECT 1 FROM ({}) AS t",
    "SELECT 1 FROM orders WHERE id IN ({})",
    "SELECT 1 FROM orders a JOIN orders b ON EXISTS ({})",
    "SELECT 1 FROM orders GROUP BY id HAVING max(id) > ({})",
    "SELECT CASE WHEN id > 1 THEN coalesce(({}), 0) END FROM orders",
    "SELECT sum(id) OVER (ORDER BY ({})) FROM orders",
    "SELECT 1 FROM orders ORDER BY ({})",
    "WITH c AS ({}) SELECT 1 FROM c",
    "SELECT 1 FROM orders UNION ALL SELECT 1 FROM ({}) AS u",
]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_table_is_found_however_it_is_nested(dialect):
    chance = random.Random(1)
    for _ in range(60):
        query = "SELECT id FROM TARGET"
        for place in chance.choices(PLACES, k=chance.randint(1, 5)):
            query = place.format(query)
        for table, check in [("orders", None), ("secret", "tables")]:
            assert fault("sql", query.replace("TARGET", table), dialect=dialect, tables=["orders"]) == check, query
