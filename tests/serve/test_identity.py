"""Who may do what."""

import os
import re

import pytest
from helpers import ROOT, gate
from servers import serving
from stores import eventually

CALLERS = ["nobody", "agent", "approver", "auditor", "other agent", "other approver", "other auditor"]
# What each of CALLERS gets. The others are another tenant's, under the same names.
ROUTES = {
    "GET /healthz": "200 200 200 200 200 200 200",
    "GET /openapi.json": "401 200 200 200 200 200 200",
    "GET /metrics": "401 403 403 403 403 403 403",
    "POST /v1/runs": "401 200 403 403 403 403 403",
    "POST /v1/runs/{run_id}/calls": "401 200 403 403 404 403 403",
    "POST /v1/runs/{run_id}/calls/{call_id}/result": "401 200 403 403 404 403 403",
    "GET /v1/runs/{run_id}/approvals/{request_id}": "401 200 403 403 404 403 403",
    "DELETE /v1/runs/{run_id}": "401 204 403 403 404 403 403",
    "GET /v1/approvals": "401 403 200 403 403 200 403",
    "POST /v1/approvals/{request_id}": "401 403 200 403 403 404 403",
    "GET /": "401 401 200 303 401 200 303",
    "GET /requests/{id}": "401 401 200 403 401 404 403",
    "POST /requests/{id}": "401 401 303 403 401 404 403",
    "GET /activity": "401 401 403 200 401 403 200",
    "POST /verify": "401 401 403 303 401 403 303",
    "GET /log": "401 401 403 200 401 403 200",
    "GET /conversation": "401 401 403 200 401 403 200",
    "POST /signin": "401 401 303 303 401 303 303",
    "POST /signout": "401 401 303 303 401 303 303",
}
BODIES = {
    "/v1/runs": {"tenant_id": "acme"},
    "/v1/runs/{run_id}/calls": {"call_id": "new", "tool": "look"},
    "/v1/approvals/{request_id}": {"approve": True},
}


def test_the_table_has_every_route():
    source = "".join(path.read_text() for path in (ROOT / "crates/gate-cli/src/serve").rglob("*.rs"))
    assert set(re.findall(r'\.route\("(.*?)"', source)) == {route.split()[1] for route in ROUTES}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_with_every_caller(tmp_path, route):
    (method, path), seen = route.split(), []
    with serving(tmp_path) as server:
        agent = server.agent("agent", "--tenant", "acme").open(run_id="r", conversation="chat")
        agent.call("c", amount=1)
        request = agent.call("held", amount=500, memo="acmeonly")["request_id"]
        reader = server.signed_in("reader")
        eventually(lambda: "acmeonly" in reader.get("/log").text)
        url = path.format(run_id="r", call_id="c", request_id=request, id=request)
        for caller in CALLERS:
            role, tenant = caller.split()[-1], "globex" if "other" in caller else "acme"
            token = "" if caller == "nobody" else server.token(role, role, "--tenant", tenant)
            client = server.client(token)
            page = client.post("/signin", data={"token": token}, follow_redirects=True).text
            form = {
                "token": token,
                "approve": "true",
                "secret": "".join(re.findall('"secret" value="(.*?)"', page)[:1]),
            }
            body = {"json": BODIES.get(path, {})} if path.startswith("/v1") else {"data": form}
            reply = client.request(method, url, params={"tenant": "acme"}, **(body if method == "POST" else {}))
            seen.append(str(reply.status_code))
            private = ["acmeonly", "large", *[request] * (request not in url)]
            assert caller in ("agent", "approver", "auditor") or not any(text in reply.text for text in private)
    assert " ".join(seen) == ROUTES[route]


def test_the_first_link_works_once_and_only_until_someone_has_a_token(tmp_path):
    with serving(tmp_path) as server:
        link = server.process.stdout.readline().split()[-1]
        token, client = link.split("#")[1], server.client()
        assert server.client(token).get("/v1/approvals").status_code == 401
        assert [client.post("/signin", data={"token": token}).status_code for _ in range(2)] == [303, 401]
        assert client.get("/activity").status_code == 200
        server.token("grace", "approver")
    with serving(tmp_path) as server:
        server.client().get("/healthz")
        server.process.terminate()
        assert server.process.stdout.read() == ""


def test_a_token_is_not_stored_and_revoking_it_ends_its_sessions(tmp_path):
    with serving(tmp_path) as server:
        token, browser = server.token("grace", "approver"), server.client()
        browser.post("/signin", data={"token": token})
        assert not any(token.encode()[-32:] in file.read_bytes() for file in (tmp_path / ".gate").iterdir())
        assert browser.get("/").status_code == 200
        assert gate("tokens", "revoke", token.split("_")[1], "--policy", server.policy).returncode == 0
        assert (browser.get("/").status_code, server.client(token).get("/v1/approvals").status_code) == (401, 401)
        assert (
            "no other role"
            in gate("tokens", "create", "x", "--role", "agent,approver", "--policy", server.policy).stderr
        )


def test_only_our_own_form_decides(tmp_path):
    with serving(tmp_path) as server:
        agent, grace = server.agent().open(), server.signed_in("grace")
        request = agent.call("1", amount=500)["request_id"]
        url, form = f"/requests/{request}", {"approve": "true", "secret": grace.secret}
        page = grace.get(url, params=form)
        assert "default-src 'none'" in page.headers["content-security-policy"]
        forged = [
            grace.post(url, data={"approve": "true"}),
            grace.post(url, data={**form, "secret": server.signed_in("eve").secret}),
            grace.post(url, data=form, headers={"origin": "https://evil.test"}),
            grace.post(url, data=form, headers={"sec-fetch-site": "same-site"}),
            grace.post(f"/v1/approvals/{request}", json={"approve": True}),
        ]
        assert ([reply.status_code for reply in forged], agent.wait(request)) == ([403, 403, 403, 403, 401], "pending")
        assert (grace.post(url, data=form).status_code, agent.wait(request)) == (303, "approved")


@pytest.mark.parametrize("target", ["//evil.test", "https://evil.test", "/\\evil.test", "/\t/evil.test"])
def test_signing_in_leads_to_no_other_site(tmp_path, target):
    with serving(tmp_path) as server:
        reply = server.client().post("/signin", data={"token": server.token("grace", "approver"), "next": target})
        assert reply.headers["location"] == "/"


def test_repeated_attempts_are_slowed_and_working_agents_are_not(tmp_path):
    with serving(tmp_path) as server:
        statuses = [server.client().post("/signin", data={"token": f"gate_ab_{n}"}).status_code for n in range(12)]
        assert statuses == [401] * 10 + [429] * 2
        assert server.agent().open().call("1", amount=1)["decision"] == "allow"


@pytest.mark.parametrize(("proxy", "status"), [("127.0.0.1", 200), ("192.0.2.0/24", 401)])
def test_only_the_named_proxy_can_vouch_for_a_person(tmp_path, proxy, status):
    secret = "a secret of the proxy's"
    with serving(
        tmp_path, "--sso-header", "X-Email", "--sso-proxy", proxy, env={**os.environ, "GATE_SSO_SECRET": secret}
    ) as server:
        server.token("grace@example.com", "approver", "--sso")

        def get(name, secret):
            return server.client().get("/", headers={"X-Email": name, "Gate-Proxy-Secret": secret}).status_code

        assert (get("Grace@example.com", secret), get("grace@example.com", "a guess")) == (status, 401)
        assert get("eve@example.com", secret) == (403 if status == 200 else 401)
