import os
import subprocess
from pathlib import Path

import pytest
from helpers import attempt, monitor
from services import kms_server, vault_server
from stores import command, records, sql, verifies

from gate import StoreError


def test_a_key_file_is_owner_only(store):
    monitor(store=store)
    assert os.stat(store["key"]).st_mode & 0o777 == 0o600
    os.chmod(store["key"], 0o644)
    with pytest.raises(StoreError, match="chmod"):
        monitor(store=store)


def test_a_wrong_or_missing_key_stops_the_start_and_loses_nothing(store, tmp_path):
    attempt(monitor(store=store), "pay", {})
    monitor(store=str(tmp_path / "other"))
    for key in ("other/key", "missing.key"):
        with pytest.raises(StoreError, match="key"):
            monitor(store=store | {"key": str(tmp_path / key)})
    assert len(records(store)) == 2 and not (tmp_path / "missing.key").exists()


def test_tenants_have_their_own_keys_which_rotate_and_are_rewrapped(store, tmp_path):
    def call_for_each(store):
        guard = monitor(store=store, tools={"pay": {"require": {"history": 'count("pay") >= 0'}}})
        assert [attempt(guard, "pay", {}, tenant_id=tenant, conversation="chat") for tenant in "ab"] == [None, None]

    call_for_each(store)
    assert command(store, "keys", "rotate", "--tenant", "a").returncode == 0
    call_for_each(store)
    used = [key for (key,) in sql(store, "SELECT key_id FROM gate_log ORDER BY seq")]
    assert used[0] != used[2] and used[0] != used[5] and used[2] == used[7]

    moved = store | {"key": str(tmp_path / "new.key")}
    assert command(store, "keys", "rewrap", "--to", moved["key"]).returncode == 0
    call_for_each(moved)
    assert len(records(moved, "--tool", "pay")) == 12 and verifies(moved) and not verifies(store)


def holds_keys(folder, server, key, other_key):
    store = {"location": str(folder / "store"), "key": key}
    guard = monitor(store=store)
    assert attempt(guard, "pay", {}) is None and len(records(store)) == 2
    assert not Path(store["location"], "key").exists()
    with pytest.raises(StoreError):
        monitor(store=store | {"key": other_key})
    server.kill()
    assert attempt(guard, "pay", {}) is None


def test_vault(tmp_path, monkeypatch):
    with vault_server(tmp_path, monkeypatch) as server:
        holds_keys(tmp_path, server, "vault://transit/gate", "vault://transit/other")


def test_aws_kms(tmp_path, monkeypatch):
    with kms_server(tmp_path, monkeypatch) as (server, keys):
        holds_keys(tmp_path, server, *(f"awskms://{key}" for key in keys))


def test_git_does_not_pick_up_a_new_store(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    monitor(store=str(tmp_path / ".gate"))
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""
