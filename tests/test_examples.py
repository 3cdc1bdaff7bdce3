from fastapi.testclient import TestClient

from examples.support import demo, web
from examples.support.shop import Shop


def test_the_demo_makes_only_the_valid_refund(capsys):
    demo.main()
    shown = capsys.readouterr().out
    assert "Refunds in the database: [('17', 20.0)]" in shown and shown.count("BLOCK") == 4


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
