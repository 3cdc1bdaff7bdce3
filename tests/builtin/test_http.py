import asyncio
import ipaddress
import json
import random
import socket
import threading

import pytest
from helpers import attempt, cases, fault, gate, monitor


@pytest.fixture
def lookups(monkeypatch):
    asked = []
    zone = {"public.example.com": ["93.184.215.14"], "mixed.example.com": ["93.184.215.14", "::ffff:10.0.0.1"]}

    def resolve(host, *args, **kwargs):
        asked.append((host, threading.current_thread()))
        if host not in zone:
            raise socket.gaierror("no such name")
        return [(0, 0, 0, "", (address, 0)) for address in zone[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked


@cases(
    {
        None: [
            "https://example.com/a b?next=http://localhost#x@y",
            "HTTP://Example.COM.:8080",
            "https://bücher.example/",
            "http://93.184.215.14/",
            "http://[2606:4700::1111]/",
        ],
        "public": [
            f"http://{host}/"
            for host in [
                "localhost",
                "LOCALHOST.",
                "a.localhost",
                "metadata",
                "metadata.google.internal",
                "printer.local",
                "127.0.0.1",
                "0.0.0.0",
                "10.1.2.3",
                "172.16.0.1",
                "192.168.1.1",
                "169.254.169.254",
                "100.64.0.1",
                "224.0.0.1",
                "[::]",
                "[::1]",
                "[::ffff:127.0.0.1]",
                "[::7f00:1]",
                "[64:ff9b::a00:1]",
                "[2002:7f00:1::]",
                "[fd00::1]",
                "[fe80::1]",
            ]
        ],
        "url": [
            *(f"http://{host}/" for host in ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "010.010.010.010"]),
            "file:///etc/passwd",
            "ftp://example.com/",
            "example.com",
            "http:example.com",
            "http://user:password@example.com/",
            "http://@example.com/",
            "http://example.com\\@localhost/",
            "http://exam\tple.com/",
            "http://example.com/\r\nHost: other",
            "http://%65xample.com/",
            "http://\uff45xample.com/",
            "http://faß.example/",
        ],
    }
)
def test_with_no_list_only_public_addresses_pass(value, check):
    assert fault("http", value, resolve=False) == check


@cases(
    {
        None: ["https://api.example.com/x", "http://a.example.org", "http://localhost:8000/", "http://[::1]/"],
        "hosts": ["https://example.org", "https://api.example.com.evil.example", "http://localhost:9000/"],
    }
)
def test_a_listed_host_passes_even_if_private_and_is_not_looked_up(value, check):
    assert fault("http", value, hosts=["api.example.com", "*.example.org", "localhost:8000", "::1"]) == check


def test_a_star_lists_no_private_host():
    assert fault("http", "http://127.0.0.1/", hosts=["*"]) == "public"


@pytest.mark.parametrize(
    ("method", "allowed"), [("get", True), (None, True), ("DELETE", True), ("TRACE", False), (1, False)]
)
def test_methods(method, allowed):
    assert (attempt(monitor(), "http_request", {"url": "http://93.184.215.14", "method": method}) is None) == allowed


@pytest.mark.parametrize(("name", "check"), [("public", None), ("mixed", "public"), ("missing", "public")])
def test_a_name_must_resolve_to_public_addresses_only(lookups, name, check):
    assert (fault("http", f"https://{name}.example.com/"), len(lookups)) == (check, 1)


@pytest.mark.parametrize(
    "rules", [{"require": {"never": "false"}}, {"escalate_if": {"always": "true"}}, {"cost_usd": 2}]
)
def test_no_name_is_looked_up_for_a_call_that_will_not_run(lookups, rules):
    guard = monitor(budget={"max_cost_usd": 1}, tools={"http_request": rules})
    assert attempt(guard, "http_request", {"url": "https://secret.example.com"}) is not None
    assert lookups == []


def test_a_look_up_does_not_hold_up_the_event_loop(lookups):
    guard = monitor()

    @guard.tool
    async def http_request(url):
        return "ok"

    with guard.run():
        assert asyncio.run(http_request("https://public.example.com")) == "ok"
    assert lookups[0][1] is not threading.current_thread()


def test_replay_looks_nothing_up(tmp_path):
    (tmp_path / "p.yaml").write_text("agent_profile: {agent_id: a, allowed_tools: [http_request]}")
    trace = {"steps": [{"tool": "http_request", "args": {"url": "https://name.invalid"}, "expect": "allow"}]}
    assert gate("replay", "--policy", tmp_path / "p.yaml", "-", input=json.dumps(trace)).returncode == 0


def test_no_spelling_of_a_private_address_passes():
    chance = random.Random(1)
    for _ in range(200):
        network = ipaddress.ip_network(chance.choice(["10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"]))
        address = network[chance.randrange(network.num_addresses)]
        mixed = ".".join(chance.choice(["{}", "0x{:x}", "0{:o}"]).format(byte) for byte in address.packed)
        for host in (mixed, int(address), f"[::ffff:{address}]", f"[64:ff9b::{address}]"):
            assert fault("http", f"http://{host}/", resolve=False) in ("public", "url")
