"""Seeded mutations of good input. Each must get an answer or a clear error: no panic, crash or hang.

FUZZ_SCALE multiplies the number of cases, and FUZZ_SEED picks others.
"""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import subprocess
import time

import pytest
from helpers import GATE, ROOT, attempt, gate, monitor, policy_file

from gate import GateConfig, PolicyError

SCALE = int(os.environ.get("FUZZ_SCALE", 1))
PIECES = [
    *"'\"`\\()[]{}<>|&;:,.*?!#$%@=-+/~ \t\r\n\0\ufeff\u202eé漢😀",
    *[
        "$(",
        "${",
        "<<",
        "<<-",
        "$((",
        "/*",
        "--",
        "..",
        "&a ",
        "*a",
        "<<: ",
        "\\u",
        "\\ud800",
        "null",
        "-0",
        "1e999",
        "9" * 40,
    ],
]
CONTRACTS = {
    "sql": (
        {"max_rows": 5},
        [
            "WITH a AS (SELECT b, count(*) FROM t JOIN u ON t.x = u.y GROUP BY 1) "
            "SELECT * FROM a WHERE b LIKE 'x%' UNION SELECT 1, 2 LIMIT 9"
        ],
    ),
    "shell": (
        {"programs": ["ls", "cat", "find", "xargs", "sed", "git", "echo"], "roots": ["."], "local_work": True},
        [
            "for f in *.py; do cat \"$f\" | sed -n '1,5p' > out/$((1+2)); done "
            "&& git commit -m \"$(cat <<'E'\nhi\nE\n)\"",
            "case ${a:-b} in x) find . -name '*.o' -exec ls {} + 2>&1;; *) [[ -f a ]] || echo `ls` <(cat é);; esac",
        ],
    ),
    "code": (
        {},
        [
            "import math\nclass A:\n  def f(self, *a):\n"
            "    return [math.sqrt(x) for x in a if f'{x!r:>{9}}']\nprint(lambda: A().f(1))"
        ],
    ),
    "http": (
        {"hosts": ["203.0.113.9"]},
        ["https://user:pw@[::ffff:127.0.0.1]:8443/a/../b%2e?q=1#f", "http://0x7f.1/é"],
    ),
    "email": ({"domains": ["example.com"]}, ['"Ann, B" <ann+x@example.com>, bo@xn--bcher-kva.example (Bo)']),
    "path": ({}, ["~/a/../b/./.env.example", "docs/é/../../etc/passwd"]),
    "admin": ({}, ["list_users", "deleteAll"]),
}


def mutations(seeds, count):
    chance = random.Random(os.environ.get("FUZZ_SEED", "0"))
    for _ in range(count * SCALE):
        text = chance.choice(seeds)
        for _ in range(chance.choice([1, 1, 2, 4, 8])):
            start = chance.randrange(len(text) + 1)
            end = start + chance.choice([0, 0, 1, 3, 12])
            elsewhere = text[(at := chance.randrange(len(text) + 1)) : at + chance.choice([2, 8, 30])]
            repeats = chance.choice([1] * 12 + [2, 40, 700])
            text = text[:start] + chance.choice(["", elsewhere, *chance.sample(PIECES, 3)]) * repeats + text[end:]
        yield text


@contextlib.contextmanager
def case(text, capfd):
    start = time.process_time()
    yield
    assert "panicked" not in capfd.readouterr().err, ascii(text)
    assert time.process_time() - start < 5, ascii(text)


def test_the_policy_loader(tmp_path, capfd):
    seeds = [(ROOT / "examples/support/gate.yaml").read_text(), gate("init", "--coding").stdout]
    loaded = 0
    for text in mutations(seeds, 500):
        (tmp_path / "gate.yaml").write_text(text)
        with case(text, capfd), contextlib.suppress(PolicyError):
            loaded += bool(GateConfig.from_file(tmp_path / "gate.yaml"))
    assert loaded > 0


@pytest.mark.parametrize("kind", CONTRACTS)
def test_a_contract(kind, capfd):
    settings, seeds = CONTRACTS[kind]
    guard = monitor(tools={"tool": {kind: {"arg": "input", **settings}}})
    for text in mutations(seeds, 1_000):
        with case(text, capfd):
            verdict = attempt(guard, "tool", {"input": text})
        assert verdict is None or verdict.code != "INTERNAL_ERROR", ascii(text)


def test_the_trace_reader():
    folder = ROOT / "examples/support"
    for text in mutations((folder / "traces.jsonl").read_text().splitlines(), 100):
        done = gate("replay", "--policy", folder / "gate.yaml", "-", input=text)
        assert done.returncode in (0, 1, 2) and "panicked" not in done.stderr, ascii(text)


def test_the_mcp_relay(tmp_path):
    """`cat` is the server, so each line that passes also comes back as the server's own."""
    seeds = [
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"act","arguments":{"a":[1.5,{"b":"é"}]},"_meta":{"progressToken":2}}}',
        '{"jsonrpc":"2.0","id":"a","method":"tasks/get","params":{"taskId":"t"}}',
        '{"jsonrpc":"2.0","id":"a","result":{"tools":[{"name":"act","inputSchema":{}}],"result":{"content":[]}}}',
        '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}',
    ]
    lines = "\n".join(mutations(seeds, 5_000)) + "\n"
    command = [GATE, "mcp", "--policy", policy_file(tmp_path, []), "--", "sh", "-c", 'tee "$0"', tmp_path / "received"]
    done = subprocess.run(command, input=lines.encode(), capture_output=True)
    assert done.returncode == 0 and b"panicked" not in done.stderr
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in done.stdout.splitlines())
    methods = [json.loads(line).get("method") for line in (tmp_path / "received").read_bytes().splitlines()]
    assert "tasks/get" in methods and "tools/call" not in methods


def test_the_audit_reader(tmp_path):
    guard, chance = monitor(store=str(tmp_path / "good")), random.Random(os.environ.get("FUZZ_SEED", "0"))
    for n in range(5):
        attempt(guard, "tool", {"n": n}, conversation="chat")
    for _ in range(20 * SCALE):
        copy = shutil.copytree(tmp_path / "good", tmp_path / "copy", dirs_exist_ok=True)
        column = chance.choice(["seq", "time", "key_id", "body", "link"])
        value = chance.choice(
            [-(2**63), 2**63 - 1, -1, 0, 99, *["text", 1.5, b"", chance.randbytes(32)] * (column != "seq")]
        )
        with contextlib.closing(sqlite3.connect(copy / "gate.db", isolation_level=None)) as database:
            database.execute(f"UPDATE gate_log SET {column} = ? WHERE seq = ?", (value, chance.randint(1, 9)))
        verified, *read = (
            gate("audit", *action, "--store", copy) for action in (["verify"], ["export"], ["show", "--since", "1h"])
        )
        assert verified.returncode in (1, 2), (column, value)
        assert all(done.returncode in (0, 1, 2) and "panicked" not in done.stderr for done in [verified, *read]), (
            column,
            value,
        )
        shutil.rmtree(copy)
