"""Ways to look into a store from outside."""

import contextlib
import json
import sqlite3
import subprocess
import sys
import textwrap
import time

import psycopg
from helpers import ROOT, gate, monitor

LARGE = {"pay": {"escalate_if": {"large": "args.amount > 100"}}}


def command(store, *args):
    return gate(*args, "--store", store["location"], "--key", store["key"])


def records(store, *filters):
    done = command(store, "audit", "export", *filters)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def verifies(store):
    return command(store, "audit", "verify").stdout.startswith("ok")


def sql(store, statement):
    location = store["location"]
    is_url = location.startswith("postgres")
    connection = (
        psycopg.connect(location, autocommit=True)
        if is_url
        else sqlite3.connect(f"{location}/gate.db", isolation_level=None)
    )
    with contextlib.closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def sql_apart(store, statement):
    """For a store that GATE has open in this process: a second copy of SQLite here would not see its locks."""
    return json.loads(
        output(process("import json, stores; print(json.dumps(stores.sql(store, *args)))", store, statement))
    )


def eventually(look, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def forget_all(store):
    time.sleep(0.02)
    _sweeper = monitor(store=store | {"forget_after": "0.01s"})
    eventually(lambda: not sql_apart(store, "SELECT 1 FROM gate_records WHERE key LIKE 'idle/%'"))


def process(script, store, *args, **options):
    """Runs the script in a new interpreter, with `store` and `args` defined."""
    paths = [str(ROOT / folder) for folder in ("", "tests", "tests/durable", "tests/langchain_suite")]
    source = f"import sys\nsys.path += {paths!r}\nstore, args = {store!r}, {args!r}\n{textwrap.dedent(script)}"
    return subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, text=True, **options)


def output(child):
    text = child.communicate()[0]
    assert child.returncode == 0
    return text.strip()
