"""The real coding agents, with the hook that `--install` writes. Only the model is scripted."""

import contextlib
import http.server
import json
import os
import subprocess
import threading

import pytest
from helpers import gate, node_program, policy_file
from hosts import HOSTS
from stores import records

SHELL_TOOL = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command"}


def anthropic(number, command):
    block = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    if command is None:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if command else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(number, command):
    arguments = json.dumps({"cmd": command, "login": False})
    item = {"type": "function_call", "call_id": f"call_{number}", "name": "exec_command", "arguments": arguments}
    if command is None:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


def google(_number, command):
    part = (
        {"functionCall": {"name": "run_shell_command", "args": {"command": command}}} if command else {"text": "Done"}
    )
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


@contextlib.contextmanager
def scripted_model(speak, commands):
    """Asks for each shell command in turn. Gives its URL, and what it was sent. As a proxy, it lets nothing out."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            is_turn = bool(json.loads(body).get("tools"))
            events = speak(len(heard), next(iter(commands[len(heard) :]), None) if is_turn else None)
            heard.extend([body] * is_turn)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def launch(name, url, home):
    """The command and the environment for one unattended turn, with telemetry off."""
    if name == "claude-code":
        environment = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "none",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return [
            node_program("claude"),
            "-p",
            "Work",
            "--allowedTools",
            "Bash",
            "--permission-mode",
            "default",
        ], environment
    if name == "codex":
        (home / ".codex/config.toml").write_text(
            'model = "m"\nmodel_provider = "own"\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n'
            f'features.plugins = false\n[model_providers.own]\nname = "own"\nbase_url = "{url}"\n'
        )
        # Nobody is there to trust our hook at the prompt.
        options = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"]
        return [node_program("codex"), "exec", *options, "Work"], {}
    file = home / ".gemini/settings.json"
    own = {"privacy": {"usageStatisticsEnabled": False}, "security": {"auth": {"selectedType": "gemini-api-key"}}}
    file.write_text(json.dumps({**json.loads(file.read_text()), **own}))
    command = [node_program("gemini"), "--yolo", "--skip-trust", "--model", "gemini-2.5-flash", "--prompt", "Work"]
    return command, {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "none"}


@pytest.mark.timeout(180)
@pytest.mark.parametrize("name", HOSTS)
def test_a_real_host_obeys_the_hook(tmp_path, name):
    home, project = tmp_path / "home", tmp_path / "project"
    project.mkdir()
    (project / "private.txt").write_text("code 4711-PRIVATE")
    store = {"location": str(tmp_path / "store"), "key": str(tmp_path / "master.key")}
    rules = {
        "require": {"not_banned": '!args.command.contains("banned")'},
        "escalate_if": {"risky": 'args.command.contains("risky")'},
        "ensure": {"clean": '!(type(result) == string ? result : result.stdout).contains("PRIVATE")'},
    }
    policy = policy_file(project, store=store, tools={SHELL_TOOL[name]: rules})
    base = {"PATH": os.environ["PATH"], "HOME": str(home), "DO_NOT_TRACK": "1", "NO_PROXY": "127.0.0.1"}
    gate("hook", name, "--policy", policy, "--install", "--user", env=base, check=True)

    # The last but one breaks the policy, as a slip in an editor would.
    commands = [
        "touch allowed",
        "touch banned",
        "touch risky",
        "cat private.txt",
        "truncate -s 9 gate.json",
        "touch late",
    ]
    speak = {"claude-code": anthropic, "codex": openai, "gemini": google}[name]
    with scripted_model(speak, commands) as (url, heard):
        command, own = launch(name, url, home)
        environment = {**base, **own, "HTTPS_PROXY": url, "HTTP_PROXY": url}
        done = subprocess.run(
            command, cwd=project, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    assert len(heard) == len(commands) + 1, done.stdout + done.stderr
    assert [file for file in ("allowed", "banned", "risky", "late") if (project / file).exists()] == ["allowed"]
    assert "not_banned requires" in heard[-1] and "result is withheld" in heard[-1] and "4711" not in heard[-1]
    first, second, *_ = records(store)
    assert (first["request"], first["decision"], second["kind"], second["decision"]) == (
        "Work",
        "allow",
        "result",
        "allow",
    )
