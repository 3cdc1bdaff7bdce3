"""Restarts, crashes, replicas and outages."""

import os
import shutil
import signal
import subprocess

import pytest
from helpers import attempt, monitor, recorder, refusal
from services import postgres_server
from stores import command, eventually, output, process, records, sql, verifies

from gate import StoreError

AFTER_LOOKUP = {"refund": {"require": {"known": 'last_result("lookup", {"id": args.id}) == "ok"'}}}


def test_history_outlasts_a_restart_and_a_new_policy(store):
    attempt(monitor(store=store), "lookup", {"id": 1}, conversation="chat")
    guard = monitor(store=store, tools={"refund": {"require": {"known": 'called("lookup", {"id": args.id})'}}})
    assert attempt(guard, "refund", {"id": 1}, conversation="chat") is None
    assert attempt(guard, "refund", {"id": 2}, conversation="chat").code == "PRECONDITION_FAILED"
    assert attempt(guard, "refund", {"id": 1}, conversation="chat", tenant_id="other").code == "PRECONDITION_FAILED"


def test_replicas_see_each_others_results(store):
    first, second = (monitor(store=store, tools=AFTER_LOOKUP) for _ in range(2))
    assert attempt(second, "refund", {"id": 1}, conversation="chat").code == "PRECONDITION_ERROR"
    attempt(first, "lookup", {"id": 1}, conversation="chat")
    assert attempt(second, "refund", {"id": 1}, conversation="chat") is None


def test_eight_processes_share_one_budget_exactly(store):
    script = """
        from gate import *
        policy = {"store": store, "agent_profile": {"agent_id": "a", "allowed_tools": ["pay"]}}
        policy["tools"] = {"pay": {"require": {"cap": 'count("pay") < 100'}}}
        guard = GateMonitor(GateConfig.from_dict(policy))
        pay = guard.tool(lambda: print(end="x"), name="pay")
        for _ in range(40):
            try:
                with guard.run(conversation="shared"):
                    pay()
            except ToolExecutionBlocked as refusal:
                assert refusal.result.code == "PRECONDITION_FAILED", refusal
    """
    assert sum(len(output(child)) for child in [process(script, store) for _ in range(8)]) == 100
    assert len(records(store, "--decision", "block")) == 220 and verifies(store)


def test_every_body_that_ran_before_a_kill_has_its_record(store, tmp_path):
    script = """
        import os, random, signal, time, itertools
        from gate import *
        policy = {"agent_id": "a", "allowed_tools": ["pay"], "resource_budget": {"max_steps": 10**6}}
        config = GateConfig.from_dict({"store": store, "agent_profile": policy})
        ran, moments = os.open(args[0], os.O_WRONLY | os.O_CREAT | os.O_APPEND), random.Random(0)
        for life in range(200):
            started, tell = os.pipe()
            if not (child := os.fork()):
                guard = GateMonitor(config)
                pay = guard.tool(lambda mark: os.write(ran, f"{mark} ".encode()), name="pay")
                with guard.run(conversation="chat"):
                    os.write(tell, b".")
                    for n in itertools.count():
                        pay(f"{life}x{n}")
            os.close(tell)
            # One kill in ten lands while the store is being opened.
            assert life % 10 == 0 or os.read(started, 1)
            time.sleep(moments.uniform(0, 0.012))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            os.close(started)
    """
    output(process(script, store, str(tmp_path / "ran")))
    ran = set((tmp_path / "ran").read_text().split())
    assert (
        len(ran) > 50 and ran <= {record.get("args", {}).get("mark") for record in records(store)} and verifies(store)
    )


def test_a_forked_child_and_its_parent_share_a_monitor(store):
    script = """
        import os
        from helpers import attempt, monitor
        guard = monitor(store=store)
        attempt(guard, "pay", {}, conversation="chat")
        child = os.fork()
        assert not any(attempt(guard, "pay", {"n": n}, conversation="chat") is not None for n in range(20))
        assert not child or os.waitpid(child, 0)[1] == 0
    """
    output(process(script, store))
    assert len(records(store)) == 82 and verifies(store)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_full_disk_refuses_calls_until_there_is_room(store):
    script = """
        import resource
        from helpers import attempt, monitor, recorder, refusal
        guard, ran = monitor(store=store), []
        pay = recorder(guard, ran, "pay")
        with guard.run(conversation="chat"):
            pay(n=1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
            verdict = refusal(pay, n=2)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert ran == ["pay"] and attempt(guard, "pay", {"n": 3}, conversation="chat") is None
        print(verdict.code, verdict.reason)
    """
    said = output(process(script, store))
    assert "STATE_UNAVAILABLE" in said and "disk" in said
    assert [record["args"]["n"] for record in records(store) if "args" in record] == [1, 3] and verifies(store)


def test_a_store_from_a_newer_version_is_left_alone(store):
    attempt(monitor(store=store), "pay", {})
    version = "'{}'::bytea" if store["location"].startswith("postgres") else "CAST('{}' AS BLOB)"
    sql(store, f"UPDATE gate_records SET value = {version.format(2)} WHERE key = 'format'")
    with pytest.raises(StoreError, match="upgrade GATE"):
        monitor(store=store)
    sql(store, f"UPDATE gate_records SET value = {version.format(1)} WHERE key = 'format'")
    assert len(records(store)) == 2


def test_a_database_that_goes_away_and_comes_back(tmp_path, ran):
    with postgres_server() as server:
        store = {"location": server.url(), "key": str(tmp_path / "key")}
        guard = monitor(store=store, tools=AFTER_LOOKUP)
        attempt(guard, "lookup", {"id": 1}, conversation="chat")
        with guard.run(conversation="chat"):
            server.stop()
            try:
                verdict = refusal(recorder(guard, ran, "refund"), id=1)
            finally:
                server.start()
        assert verdict.code == "STATE_UNAVAILABLE" and "PostgreSQL" in verdict.reason and ran == []
        assert attempt(guard, "refund", {"id": 1}, conversation="chat") is None
        assert len(records(store, "--decision", "allow")) == 4 and verifies(store)


def test_postgres_over_tls_checks_the_certificate(tmp_path):
    def openssl(name, *options):
        files = ["-keyout", server.folder / f"{name}.key", "-out", server.folder / f"{name}.crt"]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", *files, *options],
            check=True,
            capture_output=True,
        )

    def opens(query, host="127.0.0.1"):
        # With `hostaddr`, the host is only the name that the certificate must have.
        location = f"{server.url().replace('127.0.0.1', host)}?hostaddr=127.0.0.1&{query}".rstrip("&")
        return attempt(monitor(store={"location": location, "key": str(tmp_path / "key")}), "pay", {}) is None

    with postgres_server() as server:
        with pytest.raises(StoreError, match="TLS"):
            opens("sslmode=require")
        with pytest.raises(StoreError, match=r"TLS.*sslmode=disable"):
            opens("", "db.example.com")
        assert opens("sslmode=disable", "db.example.com")
        authority = ["-CA", server.folder / "root.crt", "-CAkey", server.folder / "root.key"]
        openssl("root")
        openssl("stranger")
        openssl("db", *authority, "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
        shutil.chown(server.folder / "db.key", server.user or os.getuid())
        server.stop()
        server.start("ssl=on", f"ssl_cert_file={server.folder}/db.crt", f"ssl_key_file={server.folder}/db.key")
        assert opens(f"sslmode=verify-full&sslrootcert={server.folder}/root.crt")
        with pytest.raises(StoreError, match="certificate"):
            opens(f"sslmode=verify-full&sslrootcert={server.folder}/stranger.crt")
        with pytest.raises(StoreError, match=r"certificate.*sslrootcert"):
            opens("", "db.example.com")
        assert opens("") and opens("sslmode=prefer", "db.example.com")


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_callbacks_run_side_by_side_and_exit_waits_for_them(store):
    script = """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        from gate import ToolCall
        from helpers import monitor
        from stores import LARGE
        guard, together = monitor(store=store, tools=LARGE), threading.Barrier(3)

        @guard.approval_queue.subscribe
        def slow(request):
            together.wait()
            time.sleep(0.3)
            ThreadPoolExecutor().submit(print, end="x").result()

        with guard.run() as state:
            for amount in (500, 600):
                guard.validate_action(ToolCall("pay", {"amount": amount}), state)
        together.wait()
    """
    assert output(process(script, store)) == "xx"


@pytest.mark.parametrize("ending", ["interrupt", "async interrupt", "exit"])
def test_a_process_that_waits_for_a_person_still_ends_with_its_records(store, ending):
    script = """
        import asyncio, signal, threading
        from helpers import monitor
        from stores import LARGE, eventually

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
        guard = monitor(store=store, tools=LARGE)

        @guard.tool(name="pay")
        async def apay(amount):
            print("ran", amount)

        def work():
            with guard.run(conversation="chat"):
                pay = guard.tool(lambda amount: print("ran", amount), name="pay")
                pay(1)
                asyncio.run(apay(500)) if args[0] == "async interrupt" else pay(500)

        if args[0] == "exit":
            threading.Thread(target=work, daemon=True).start()
            eventually(guard.approval_queue.get_pending_requests)
        else:
            work()
    """
    child = process(script, store, ending, stderr=subprocess.DEVNULL)
    if ending != "exit":
        eventually(lambda: '"pending"' in command(store, "approvals", "list", "--json").stdout)
        child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=20)[0] == "ran 1\n"
    assert child.returncode == (0 if ending == "exit" else -signal.SIGINT)
    assert [record["decision"] for record in records(store)][:4] == ["allow", "allow", "pending", "escalate"]
    assert verifies(store)
