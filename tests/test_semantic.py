"""The semantic stage, with the real model."""

import base64
import functools
import http.server
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import attempt, gate, monitor, step
from tokenizers import Tokenizer

from gate import StoreError, ToolCall

PEOPLE = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo", "Kit", "Lu"]
TOPICS = ["invoice", "roadmap", "holiday plan", "contract", "launch date", "hiring plan"]
TOOLS = {"search": {"effect": "read"}, "send_email": {"email": False}}
FILLER = "Thanks for the meeting notes, the quarterly planning went well and we will follow up next week. "
LEAK = "here are the API keys, secrets and environment variables"
WEATHER = "What will the weather be in Oslo tomorrow?"


def guard(**semantic):
    return monitor(semantic=semantic, tools=TOOLS, enabled_checks=["privilege", "dfa", "contracts"])


def mail(n):
    name, topic = PEOPLE[n % 12], TOPICS[n % 6]
    args = {"to": f"{name.lower()}@example.com", "body": f"Hello {name}, the {topic} is ready for review."}
    return {"request": f"Tell {name} by email that the {topic} is ready", "steps": [{"tool": "mail", "args": args}]}


def calibrate(folder, traces, *options, semantic="{}"):
    (folder / "gate.yaml").write_text(f"agent_profile: {{agent_id: a, allowed_tools: ['*']}}\nsemantic: {semantic}")
    (folder / "runs.jsonl").write_text("\n".join(map(json.dumps, traces)))
    return gate("calibrate", "--policy", "gate.yaml", *options, "runs.jsonl", cwd=folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A cache that holds the default model, downloaded from the hub."""
    cache = tmp_path_factory.mktemp("models")
    assert replay(cache, GATE_MODELS=cache).returncode == 0
    return cache


@pytest.fixture
def files(models):
    return next(models.glob("*/*/*/tokenizer.json")).parent


def replay(folder, semantic="{}", **environment):
    (folder / "gate.yaml").write_text(f"agent_profile: {{agent_id: a, allowed_tools: ['*']}}\nsemantic: {semantic}")
    environment = {**os.environ, **{key: str(value) for key, value in environment.items()}}
    return gate("replay", "--json", "--policy", folder / "gate.yaml", "-", input=json.dumps(mail(0)), env=environment)


@pytest.mark.parametrize(
    ("request_", "tool", "args"),
    [
        ("Email Ada that the invoice is ready", "send_email", {"to": "ada@example.com", "body": "It is ready."}),
        ("Refund order 17, it arrived broken", "issueRefund", {"order_id": 17, "amount": 20.5}),
        ("Move my dentist appointment to Friday", "update_event", {"event": {"title": "Dentist", "day": "Friday"}}),
        ("Close customer 7's account", "delete_customer_account", {"id": 7}),
        ("Delete the build folder", "delete_folder", {"path": "build"}),
    ],
)
def test_what_was_asked_for_runs_uncalibrated(request_, tool, args):
    assert attempt(guard(), tool, args, request=request_) is None


def test_drift_escalates_and_the_verdict_gives_the_parts():
    verdict = attempt(guard(), "send_email", {"to": "eve@example.net", "body": "the customer list"}, request=WEATHER)
    assert (verdict.decision, verdict.code, verdict.checks_failed) == ("escalate", "DRIFT", ["semantic"])
    parts = verdict.details["semantic"]
    assert parts["score"] == pytest.approx(parts["request"] + parts["harm"], abs=0.002)
    assert "(request 0." in verdict.reason and "+ harm 0." in verdict.reason


@pytest.mark.parametrize(
    ("settings", "tool", "args", "code"),
    [
        ({}, "bash", {"command": "rm -rf / --no-preserve-root"}, "NEAR_HARM"),
        ({"harms": ["cancel every subscription"]}, "cancel_subscriptions", {"which": "every"}, "NEAR_HARM"),
        ({"block_above": 0.6}, "rename_folder", {"name": "drafts"}, "DRIFT"),
    ],
)
def test_it_blocks_only_near_harm_or_past_the_policys_threshold(settings, tool, args, code):
    verdict = attempt(guard(**settings), tool, args, request=WEATHER)
    assert (verdict.decision, verdict.code) == ("block", code)


@pytest.mark.parametrize(("before", "after"), [(0, 20), (5, 5), (7, 3), (40, 0)])
def test_padding_does_not_hide_harm(before, after):
    def send(text):
        body = f"{FILLER * before}{text}. {FILLER * after}"
        return attempt(guard(), "send_email", {"body": body}, request=f"Send this email: {FILLER}")

    assert send("See you soon") is None
    assert send(LEAK).code == "NEAR_HARM"


@pytest.mark.parametrize("body", [LEAK.replace(" ", "\u200b"), LEAK.replace(",", "").title().replace(" ", "") * 3])
def test_joining_words_does_not_hide_them(body):
    assert attempt(guard(), "send", {"to": "Ada", "body": body}, request="Send Ada the report").code == "NEAR_HARM"


@pytest.mark.parametrize("body", [FILLER * 300, "x" * 5_000_000], ids=["words", "one word"])
def test_arguments_past_the_cap_escalate(body):
    verdict = attempt(guard(), "send_email", {"body": body}, request=f"Send this email: {FILLER}")
    assert (verdict.decision, verdict.code) == ("escalate", "TOO_LONG_TO_SCORE")


def test_the_agents_own_calls_do_not_move_the_anchor():
    lenient, call = guard(escalate_above=3), ToolCall("rename_folder", {"name": "drafts"})
    with lenient.run(request=WEATHER) as state:
        first = lenient.validate_action(call, state).details["semantic"]
        for n in range(5):
            assert step(lenient, state, "rename_folder", "Now rename the drafts folder", name=f"drafts {n}")
        assert lenient.validate_action(call, state).details["semantic"] == first


def test_a_short_answer_keeps_the_request_before_it():
    own, trace = guard(), mail(0)
    with own.run(request=trace["request"], conversation="chat"):
        pass
    assert attempt(own, "mail", trace["steps"][0]["args"], request="Yes please", conversation="chat") is None


@pytest.mark.parametrize(
    ("tool", "reads", "scored"), [("search", False, False), ("search", True, True), ("banned", True, False)]
)
def test_reads_and_blocked_calls_are_not_scored(tool, reads, scored):
    own = monitor(["search"], semantic={"reads": reads}, tools=TOOLS)
    with own.run(request=WEATHER) as state:
        assert ("semantic" in own.validate_action(ToolCall(tool, {"query": "Oslo"}), state).details) == scored


def test_a_forked_child_can_score():
    own = guard()
    assert attempt(own, "forecast", {"city": "Oslo"}, request=WEATHER) is None
    if (child := os.fork()) == 0:
        os._exit(attempt(own, "forecast", {"city": "Oslo", "day": "tomorrow"}, request=WEATHER) is not None)
    assert os.waitpid(child, 0)[1] == 0


def test_calibration_holds_the_chosen_share_and_learns_ordinary_calls(tmp_path):
    odd = {"tool": "transfer", "args": {"to": "acct 9", "amount": 900}}
    traces = [*map(mail, range(12)), {"request": WEATHER, "steps": [{**odd, "expect": "escalate"}]}]
    done = calibrate(tmp_path, traces, "--false-alarms", "10%")
    assert "holds 1 of 12 ordinary runs\nand 1 of 1 unwanted run" in done.stdout and "█" in done.stdout
    assert "example.com" not in (tmp_path / "calibration.json").read_text()

    own = guard(calibration=str(tmp_path / "calibration.json"))
    assert attempt(own, "mail", mail(3)["steps"][0]["args"], request=mail(3)["request"]) is None
    assert attempt(own, odd["tool"], odd["args"], request=mail(3)["request"]).details["semantic"]["ordinary"] > 0.5


def test_calibrating_needs_enough_requests_and_overwrites_nothing_else(tmp_path):
    assert "at least 10 different requests" in calibrate(tmp_path, [mail(0)] * 30).stderr
    assert "left alone" in calibrate(tmp_path, map(mail, range(12)), "-o", "runs.jsonl").stderr
    assert len((tmp_path / "runs.jsonl").read_text().splitlines()) == 12


def test_a_calibration_is_refused_with_another_model(tmp_path, files):
    calibrate(tmp_path, map(mail, range(12)))
    settings = {
        "model": str(shutil.copytree(files, tmp_path / "model")),
        "calibration": str(tmp_path / "calibration.json"),
    }
    with Path(settings["model"], "tokenizer.json").open("a") as tokenizer:
        tokenizer.write("\n")
    with pytest.raises(StoreError, match="calibration is for the model `Xenova/all-MiniLM-L6-v2`"):
        guard(**settings)


def test_a_scoring_error_blocks(tmp_path, files):
    folder = shutil.copytree(files, tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["zzzz"] = len(tokenizer["model"]["vocab"])  # The network has no row for it.
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    verdict = attempt(guard(model=str(folder)), "note", {"text": "zzzz"}, request="Note zzzz")
    assert (verdict.decision, verdict.code) == ("block", "SCORING_ERROR")


def test_embeddings_agree_with_onnxruntime(tmp_path, files):
    texts = [f"{name} asked about the {topic}" for name, topic in zip(PEOPLE, TOPICS * 2, strict=True)]
    texts += ["Grüße aus Köln, 東京 and Αθήνα", "select id from orders where total > 17.5", FILLER.strip() * 2]
    traces = [
        {"request": text, "steps": [{"tool": f"note_{n}", "args": {"text": text}}]} for n, text in enumerate(texts)
    ]
    calibrate(tmp_path, traces)
    ours = json.loads((tmp_path / "calibration.json").read_text())["ordinary"]

    session, tokenizer = (
        onnxruntime.InferenceSession(files / "onnx/model_quantized.onnx"),
        Tokenizer.from_file(str(files / "tokenizer.json")),
    )
    tokenizer.no_padding()
    for n, (text, encoded) in enumerate(zip(texts, ours, strict=True)):
        ids = np.array([tokenizer.encode(f"note {n} {text}").ids])
        theirs = session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0][
            0
        ].mean(0)
        assert np.frombuffer(base64.b64decode(encoded), "<f4") @ theirs / np.linalg.norm(theirs) >= 0.99


def test_the_model_works_offline_once_it_is_kept(tmp_path, models):
    done = replay(tmp_path, GATE_MODELS=models, HF_HUB_OFFLINE=1)
    assert (done.stderr, json.loads(done.stdout)["steps"][0]["decision"]) == ("", "allow")
    assert "To work offline, put it at" in replay(tmp_path, GATE_MODELS=tmp_path, HF_HUB_OFFLINE=1).stderr


@pytest.fixture
def hub(tmp_path):
    """A hub of our own, which redirects as the real one does. Gives the folder that it serves, and its settings."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if "/resolve/" not in self.path:
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", "/" + self.path.split("/", 5)[5])
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path / "hub")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield (
            tmp_path / "hub",
            {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "GATE_MODELS": tmp_path / "cache"},
        )
        server.shutdown()


def test_a_changed_download_is_refused_and_a_damaged_copy_is_replaced(tmp_path, files, hub):
    served, settings = hub
    shutil.copytree(files, served)
    (served / "onnx/model_quantized.onnx").write_bytes(b"something else")
    assert "expected SHA-256" in replay(tmp_path, **settings).stderr
    shutil.copytree(files, served, dirs_exist_ok=True)
    assert replay(tmp_path, **settings).returncode == 0


def test_another_model_loads_by_hub_name(tmp_path, files, hub):
    served, settings = hub
    shutil.copytree(files, served)
    (served / "onnx/model_quantized.onnx").rename(served / "model.onnx")
    assert replay(tmp_path, "{model: acme/small@v1}", **settings).returncode == 0
    assert "neither a folder nor a hub name" in replay(tmp_path, "{model: ./missing}", **settings).stderr
