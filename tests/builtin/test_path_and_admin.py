import os
import random

import pytest
from helpers import attempt, cases, fault

from gate import GateConfig, GateMonitor


@pytest.fixture
def work(tmp_path, monkeypatch):
    work = tmp_path / "work"
    (work / "a/b").mkdir(parents=True)
    links = {"out": tmp_path, "deep": "a/b", "dangling": "../new", "loop": "loop", "innocent": ".env"}
    for name, target in links.items():
        (work / name).symlink_to(target)
    monkeypatch.setenv("HOME", str(tmp_path))
    return work


@cases(
    {
        None: [
            "new/file.txt",
            ".",
            "a/../b..c",
            "deep/x",
            "out/work/a",
            "~/work/x",
            ".env.example",
            "ca.pem",
            ["a", "b"],
        ],
        "roots": [
            "..",
            "/etc/hosts",
            "../work2",
            "out/x",
            "out/..",
            "deep/../../x",
            "dangling",
            "loop",
            "~/x",
            "~root/x",
            "a\0",
            ["a", ".."],
        ],
        "credentials": [".env", "a/.ENV.local", ".ssh/config", "server.key", "innocent"],
        "deny": [".git/hooks/x", "a/x.log"],
    }
)
def test_paths(work, value, check):
    assert fault("path", value, roots=[work], cwd=work, deny=[".git", "*.log"], allow=["ca.pem"]) == check


def test_roots_start_at_the_policy_file(work):
    policy = "agent_profile: {agent_id: a, allowed_tools: [read]}\ntools: {read: {path: {roots: [./a]}}}"
    (work / "gate.yaml").write_text(policy)
    guard = GateMonitor(GateConfig.from_file(work / "gate.yaml"))
    assert attempt(guard, "read", {"path": work / "a/x"}) is None
    assert attempt(guard, "read", {"path": "a/x"}).details["rule"] == "path.roots"


def test_a_path_that_passes_is_inside_by_the_systems_own_reading(work):
    chance, passed = random.Random(1), 0
    for _ in range(600):
        path = "/".join(
            chance.choices(["..", ".", "a", "b", "out", "work", "deep", "dangling"], k=chance.randint(1, 6))
        )
        if fault("path", path, roots=[work], cwd=work) is None:
            passed += 1
            for reading in (work / path, os.path.abspath(work / path)):
                assert f"{os.path.realpath(reading)}/".startswith(f"{work.resolve()}/"), path
    assert passed > 100


@cases(
    {
        None: [
            "status",
            " list_users ",
            "listAPIKeys",
            "LIST_USERS",
            "list_users_and_groups",
            "list_deleted_users",
            "get_last_update",
            "get_create_time",
        ],
        "verbs": [
            "",
            " _ ",
            [],
            "delete_user",
            "listen",
            "list_and_delete",
            "getThenUpdate",
            "list_and_force_restart",
            "show; drop",
            "list\ndelete",
            "l\u0456st",
        ],
    }
)
def test_admin_actions(value, check):
    assert fault("admin", value) == check


def test_the_way_an_action_is_spelled_makes_no_difference():
    chance = random.Random(1)
    for _ in range(100):
        words = [chance.choice(["list", "get", "purge"]), *chance.choices(["users", "and", "delete", "update"], k=3)]
        spellings = [*(joiner.join(words) for joiner in "_- "), "_".join(words).upper(), "".join(map(str.title, words))]
        assert len({fault("admin", action) for action in spellings}) == 1
        assert fault("admin", spellings[0]) or not {"purge", "delete"} & set(words)
