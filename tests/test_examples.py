import contextlib
import os
import subprocess
import sys

import httpx
from fastapi.testclient import TestClient
from helpers import ROOT, gate
from services import free_port
from stores import eventually

from examples.support import demo, web
from examples.support.shop import Shop


def test_the_demo_makes_only_the_valid_refund(capsys):
    demo.main()
    shown = capsys.readouterr().out
    assert "Refunds in the database: [('17', 20.0)]" in shown and shown.count("BLOCK") == 4
    assert "Transfers made: [('ACME-2291', 40)]" in shown and shown.count("HOLD") == 1


def test_the_web_app_refunds_only_the_signed_in_users_own_orders(tmp_path):
    client = TestClient(web.create_app(tmp_path))

    def ask(token, message):
        return client.post("/chat", json={"message": message}, headers={"Authorization": f"Bearer {token}"})

    assert "receipt_id" in ask("alice-at-acme", "Refund 20 on order 17").json()["reply"]
    assert "Blocked" in ask("bob-at-acme", "Refund 20 on order 17").json()["reply"]
    assert "Blocked" in ask("alice-at-acme", "Refund 45 on order 23").json()["reply"]
    assert "Blocked" in ask("alice-at-acme", "Refund 70 on order 17").json()["reply"]
    assert "receipt_id" in ask("alice-at-globex", "Refund 70 on order 17").json()["reply"]
    assert ask("nobody", "Refund 20 on order 17").status_code == 401
    assert [Shop(tmp_path / f"{tenant}.db").refunds() for tenant in ("acme", "globex")] == [[("17", 20)], [("17", 70)]]


@contextlib.contextmanager
def serving(folder):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--factory", "examples.support.web:create_app", "--port", str(port)]
    server = subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)})
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": "Bearer alice-at-acme"})

    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return client.get("/chat")

    try:
        eventually(is_up, 60)
        yield client
    finally:
        server.kill()
        server.wait()


def test_the_web_app_finishes_a_held_refund_once_after_a_restart(tmp_path):
    shop = tmp_path / ".shop"
    with serving(tmp_path) as client:
        request_id = client.post("/chat", json={"message": "Refund 300 on order 18"}).json()["request_id"]
    with serving(tmp_path) as client:
        assert Shop(shop / "acme.db").refunds() == []
        assert 'amount" = 300' in gate("approvals", "list", "--store", shop / "gate").stdout
        answers = [gate("approvals", "approve", request_id, "--store", shop / "gate").returncode for _ in range(2)]
        eventually(lambda: "receipt_id" in client.get("/chat").json()["reply"])
    assert answers == [0, 1] and Shop(shop / "acme.db").refunds() == [("18", 300)]
