import time
from pathlib import Path

import pytest
from helpers import attempt, gate, monitor, recorder, refusal
from stores import LARGE, command, eventually, records, sql, verifies

from gate import GateMonitor, HumanApprovalQueue, ToolCall


def filled(store, calls=3, **run):
    guard = monitor(store=store)
    for n in range(calls):
        assert attempt(guard, "pay", {"n": n}, **run) is None
    return guard


def test_every_kind_of_event_is_recorded(store, ran):
    tools = {**LARGE, "read": {"ensure": {"never": "result == 'fine'"}}}
    guard = monitor(["pay", "read"], tools=tools, store=store)
    pay = recorder(guard, ran, "pay")
    refusal(pay, amount=1)
    with guard.run("Pay up", tenant_id="acme") as state:
        refusal(recorder(guard, ran, "wipe"))
        refusal(recorder(guard, ran, "read"))
        verdict = guard.validate_action(ToolCall("pay", {"amount": 500}), state)
        assert (
            command(
                store, "approvals", "approve", verdict.request_id, "--approver", "grace", "--note", "fine"
            ).returncode
            == 0
        )
        pay(amount=500)
    log = records(store)
    assert sorted((record["kind"], record["decision"], record.get("code", "")) for record in log) == [
        ("approval", "approved", ""),
        ("approval", "pending", ""),
        ("decision", "allow", ""),
        ("decision", "allow", ""),
        ("decision", "block", "NO_RUN"),
        ("decision", "block", "TOOL_NOT_ALLOWED"),
        ("decision", "escalate", "APPROVAL_REQUIRED"),
        ("result", "allow", ""),
        ("result", "block", "POSTCONDITION_FAILED"),
    ]
    assert len({record["policy"] for record in log}) == 1 and ran == ["read", "pay"]
    (approval,) = records(store, "--decision", "approved")
    assert (approval["approver"], approval["note"], approval["args"]) == ("grace", "fine", {"amount": 500})


def test_the_record_is_there_before_the_body_runs(store):
    guard = monitor(store=store)
    with guard.run():
        assert [record["tool"] for record in guard.tool(lambda: records(store), name="look")()] == ["look"]


def test_filters(store):
    guard = filled(store, 1, tenant_id="acme")
    time.sleep(0.01)
    attempt(guard, "read", {}, tenant_id="globex")
    middle = records(store)[2]["time"]
    for picked in (["--tenant", "globex"], ["--tool", "read"], ["--since", middle]):
        assert [record["seq"] for record in records(store, *picked)] == [3, 4]
    assert records(store, "--until", "2001-01-01") == records(store, "--decision", "block") == []
    assert command(store, "audit", "show", "--since", "1h").stdout.count("\n") == 4


def test_secrets_are_masked_and_nothing_is_stored_in_the_clear(store):
    secrets = ["078-05-1120", "4111111111111111", "hunter2", "ada.lovelace"]
    guard = monitor(tools=LARGE, store=store)
    args = {"amount": 500, "memo": f"zebra {secrets[0]}", "to": [{"card": secrets[1], "password": secrets[2]}]}
    with guard.run(f"zebra {secrets[1]}", "ada.lovelace@example.com", "zebra", {"ssn": secrets[0]}) as state:
        recorder(guard, [], "zebra_tool", "zebra result")(**args)
        verdict = guard.validate_action(ToolCall("pay", args), state)
        assert guard.approval_queue.get_request(verdict.request_id).tool_args == args
        guard.approval_queue.reject(verdict.request_id, "zebra", secrets[0])
    exported = repr(records(store))
    assert "zebra" in exported and [secret for secret in secrets if secret in exported] == []
    stored = repr([sql(store, f"SELECT * FROM {table}") for table in ("gate_log", "gate_records")]).encode()
    stored += b"".join(path.read_bytes() for path in Path(store["location"]).glob("*"))
    assert [word for word in [*secrets, "zebra"] if word.encode() in stored] == []


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE gate_log SET time = time + 1 WHERE seq = 3",
        "UPDATE gate_log SET key_id = 1 WHERE seq = 3",
        "UPDATE gate_log SET body = (SELECT body FROM gate_log WHERE seq = 1) WHERE seq = 3",
        "UPDATE gate_log SET link = (SELECT link FROM gate_log WHERE seq = 1) WHERE seq = 3",
        "UPDATE gate_log SET seq = 99 WHERE seq = 3",
        "DELETE FROM gate_log WHERE seq = 3",
        "UPDATE gate_log SET seq = seq + 100 WHERE seq IN (3, 4); UPDATE gate_log SET seq = 107 - seq WHERE seq > 100",
    ],
)
def test_verify_names_the_first_bad_record(store, change):
    filled(store)
    assert verifies(store)
    for statement in change.split(";"):
        sql(store, statement)
    done = command(store, "audit", "verify")
    assert done.returncode == 1 and "at record 3" in done.stdout
    assert command(store, "audit", "export").returncode != 0


def test_a_removed_start_shows_and_so_does_a_cut_end_against_a_saved_head(store):
    filled(store)
    head = command(store, "audit", "verify").stdout.split()[-1]
    filled(store)
    assert command(store, "audit", "verify", "--head", head).returncode == 0
    sql(store, "DELETE FROM gate_log WHERE seq > 4")
    assert "at record 5" in command(store, "audit", "verify", "--head", head).stdout
    sql(store, "DELETE FROM gate_log WHERE seq = 1")
    assert "at record 1" in command(store, "audit", "verify").stdout


def test_pruning_leaves_a_log_that_verifies(store):
    filled(store)
    time.sleep(0.05)
    assert command(store, "audit", "prune", "--older-than", "0.01s").stdout == "6 records pruned\n"
    filled(store, 1)
    assert [record["decision"] for record in records(store)] == ["pruned", "allow", "allow"] and verifies(store)


def test_retention_prunes_by_itself(store):
    filled(store)
    time.sleep(0.05)
    _guard = monitor(store=store | {"retention": "0.01s"})
    eventually(lambda: records(store, "--decision", "pruned"))
    assert verifies(store)


def test_audit_log_path_is_enough_and_no_store_means_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    guard = GateMonitor(monitor().config, HumanApprovalQueue())
    assert attempt(guard, "pay", {}) is None and list(tmp_path.iterdir()) == []
    attempt(monitor(audit_log_path="logs/audit"), "pay", {"memo": "\x1b[2Jgone"})
    shown = gate("audit", "show", "--store", "logs/audit").stdout
    assert "pay" in shown and "\x1b" not in shown
