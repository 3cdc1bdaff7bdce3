"""The HTTP API, and running the server."""

import contextlib
import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from helpers import ROOT, gate, policy_file
from servers import Agent, serving
from services import receiver
from stores import LARGE, eventually, forget_all, records, verifies

TWO = {"pay": {"escalate_if": {"huge": {"expr": "args.amount > 100", "approvers": 2}}}}


def answer(http, request_id, approve=True, **fields):
    return http.post(f"/v1/approvals/{request_id}", json={"approve": approve, **fields})


def test_a_run_from_start_to_end(tmp_path, store):
    tools = {"look": {"ensure": {"open": "!result.private"}}, "pay": {"require": {"looked": 'called("look")'}}}
    with serving(tmp_path, store=store, tools=tools) as server:
        agent = server.agent().open(request="Pay it")
        assert (agent.call("1")["rule"], agent.report("1").status_code) == ("looked", 404)
        for call_id, outcome, decision in [
            ("2", {"failed": True}, "allow"),
            ("3", {"result": {"private": True}}, "block"),
        ]:
            agent.call(call_id, "look")
            assert [agent.report(call_id, **outcome).json()["decision"] for _ in range(2)] == [decision] * 2
            assert agent.report(call_id, result={"private": False}).json()["code"] == "INVALID_ARGUMENTS"
            assert "already run" in agent.call(call_id, "look")["message"]
        assert agent.call("4")["decision"] == "block"
        agent.call("5", "look")
        agent.report("5", result={"private": False})
        assert agent.call("6", wei=2**64 + 1)["tool_args"] == {"wei": 2**64 + 1}
        assert agent.http.delete(agent.run).status_code == 204
        assert (agent.call("7")["code"], agent.report("6").status_code) == ("RUN_ENDED", 200)


def test_a_forgotten_run_has_ended_on_every_replica(tmp_path, store):
    with serving(tmp_path, store=store) as server:
        agent = server.agent().open(run_id="r", request="Pay it")
        assert agent.call("1", amount=1)["decision"] == "allow"
        forget_all(store)
        with serving(tmp_path, store=store) as replica:
            other = replica.agent()
            other.run = agent.run
            assert [it.call("1", amount=1)["code"] for it in (agent, other)] == ["RUN_ENDED"] * 2
            assert other.http.post("/v1/runs", json={"run_id": "r", "request": "Pay it"}).status_code == 409


def test_a_retry_spends_nothing_twice(tmp_path, store):
    with serving(tmp_path, store=store, budget={"max_steps": 2}) as server:
        agent = server.agent().open(run_id="r")
        with ThreadPoolExecutor(8) as pool:
            assert {it["decision"] for it in pool.map(lambda _: agent.call("1", amount=1), range(8))} == {"allow"}
        assert agent.call("1", amount=2)["code"] == "INVALID_ARGUMENTS"
        agent.open(run_id="r")
        assert [agent.call(call_id, amount=1)["decision"] for call_id in "23"] == ["allow", "block"]
        assert agent.http.post("/v1/runs", json={"run_id": "r", "request": "Another"}).status_code == 409
    assert [record["decision"] for record in records(store, "--tool", "pay")] == ["allow", "allow", "block"]


def test_large_and_small_calls_of_one_run_go_side_by_side(tmp_path):
    with serving(tmp_path) as server, ThreadPoolExecutor(8) as pool:
        agent = server.agent().open()
        calls = pool.map(lambda n: agent.call(str(n), amount=1, memo="x" * 20_000 * (n % 2)), range(210))
        assert [call["decision"] for call in calls].count("allow") == 200


def test_ending_a_run_withdraws_its_requests(tmp_path):
    with serving(tmp_path) as server:
        agent = server.agent().open()
        request = agent.call("1", amount=500)["request_id"]
        agent.http.delete(agent.run)
        assert agent.wait(request) == "cancelled"


def test_an_agent_waits_for_the_authenticated_approver(tmp_path, store):
    with serving(tmp_path, store=store) as server, ThreadPoolExecutor() as pool:
        agent, grace = server.agent().open(), server.client(server.token("grace", "approver"))
        request = agent.call("1", amount=500)["request_id"]
        waiting = pool.submit(agent.wait, request, 15)
        assert [it["tool_args"] for it in grace.get("/v1/approvals").json()] == [{"amount": 500}]
        assert answer(grace, request, approver="someone else").status_code == 400
        assert (answer(grace, request).json()["status"], waiting.result()) == ("approved", "approved")
        assert answer(grace, request, approve=False).status_code == 409
        assert [agent.call(call_id, amount=500)["decision"] for call_id in "112"] == ["allow", "allow", "escalate"]
    assert [record["approver"] for record in records(store, "--decision", "approved")] == ["grace"]


@pytest.mark.parametrize(("approves", "decision"), [(True, "allow"), (False, "block")])
def test_a_rule_can_need_two_different_approvers(tmp_path, approves, decision):
    with serving(tmp_path, tools=TWO) as server:
        agent = server.agent().open()
        request = agent.call("1", amount=500)["request_id"]
        grace, again, henry = (server.client(server.token(name, "approver")) for name in ("grace", "Grace", "henry"))
        assert (answer(grace, request).json()["status"], answer(again, request).status_code) == ("pending", 409)
        assert agent.call("1", amount=500)["decision"] == "escalate"
        answer(henry, request, approves)
        assert agent.call("1", amount=500)["decision"] == decision


def test_the_manuals_client_works(tmp_path, ran):
    def pay(amount):
        ran.append(amount)
        return "paid"

    exec((ROOT / "docs/server.md").read_text().split('title="client.py"')[1].split("```")[0], manual := {})
    with serving(tmp_path) as server, ThreadPoolExecutor() as pool:
        agent, grace = server.agent().open(run_id="r"), server.client(server.token("grace", "approver"))
        paying = pool.submit(manual["guarded"], agent.http, "r", pay, {"amount": 500})
        answer(grace, eventually(lambda: grace.get("/v1/approvals").json())[0]["request_id"])
        assert (paying.result(), ran) == ("paid", [500])


def test_slack_links_to_the_request(tmp_path):
    with receiver() as (url, posts):
        approvals = {"console_url": "https://gate.example.com", "notify": [{"slack": url}]}
        with serving(tmp_path, approvals=approvals) as server:
            request = server.agent().open().call("1", amount=500)["request_id"]
            assert f"<https://gate.example.com/requests/{request}|" in eventually(lambda: posts)[0][1]


def test_a_bad_policy_is_not_loaded_and_a_good_one_is(tmp_path):
    with serving(tmp_path) as server:
        agent, auditor = server.agent().open(), server.client(server.token("metrics", "auditor"))
        server.policy.write_text("{")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "policy kept" in server.events())
        assert agent.call("1", amount=1)["decision"] == "allow"
        metrics = auditor.get("/metrics").text
        assert "gate_policy_is_current 0" in metrics and 'gate_decisions_total{decision="allow",code=""} 1' in metrics

        policy_file(tmp_path, ["other"], store=".gate")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "policy reloaded" in server.events())
        assert agent.call("2", amount=1)["code"] == "TOOL_NOT_ALLOWED"


def test_stopping_answers_those_who_wait_and_loses_no_run(tmp_path):
    with ThreadPoolExecutor() as pool, serving(tmp_path) as server:
        token = server.token("bot", "agent")
        agent = Agent(server.client(token)).open(run_id="r")
        request = agent.call("1", amount=500)["request_id"]
        with contextlib.suppress(TimeoutError):
            (waiting := pool.submit(agent.wait, request, 15)).result(0.5)
        server.process.terminate()
        assert (waiting.result(), server.process.wait(), server.events()[-1]) == ("pending", 0, "stopped")
    with serving(tmp_path) as server:
        gate("approvals", "approve", request, "--policy", server.policy, check=True)
        assert Agent(server.client(token)).open(run_id="r").call("1", amount=500)["decision"] == "allow"


@pytest.mark.timeout(300)
def test_schemathesis_finds_no_server_error(tmp_path):
    with serving(tmp_path) as server:
        for role in ("agent", "approver"):
            command = [
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{server.url}/openapi.json",
                "--seed",
                "1",
            ]
            command += ["--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "30"]
            command += ["--header", f"Authorization: Bearer {server.token(role, role)}"]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0 and "Tested: 7" in done.stdout, done.stdout


def test_killing_a_replica_loses_no_approval_and_breaks_no_limit(tmp_path, postgres):
    store = {"location": postgres.new_database(), "key": str(tmp_path / "master.key")}
    barriers = {"daily": {"tools": ["tip"], "sum": "args.amount", "limit": 150, "window": "24h", "per": "tenant"}}
    policy = policy_file(tmp_path, store=store, tools=LARGE, barriers=barriers, budget={"max_refusals": 999})
    with serving(tmp_path, policy=policy) as first, serving(tmp_path, policy=policy) as second:
        bot, grace, sent = first.token("bot", "agent"), first.token("grace", "approver"), itertools.count()

        def work(number):
            replicas = itertools.cycle([first.client(), second.client()])

            def post(token, path, **body):
                if next(sent) == 120:
                    first.process.kill()
                while True:
                    with contextlib.suppress(httpx.TransportError):
                        return next(replicas).post(path, json=body, headers={"Authorization": f"Bearer {token}"}).json()

            run, allowed = f"/v1/runs/{post(bot, '/v1/runs', run_id=f'r{number}')['run_id']}", []
            for n in range(25):
                call = {"call_id": f"p{n}", "tool": "pay", "args": {"amount": 500}}
                if n % 5 == 0:
                    post(grace, f"/v1/approvals/{post(bot, f'{run}/calls', **call)['request_id']}", approve=True)
                    assert post(bot, f"{run}/calls", **call)["decision"] == "allow"
                allowed.append(post(bot, f"{run}/calls", call_id=f"t{n}", tool="tip", args={"amount": 1})["decision"])
            return allowed.count("allow")

        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(work, range(8))) == 150
        assert first.process.poll() == -signal.SIGKILL
    admitted = [record["tool"] for record in records(store, "--decision", "allow")]
    assert (admitted.count("tip"), admitted.count("pay"), len(records(store, "--decision", "pending"))) == (150, 40, 40)
    assert verifies(store)
