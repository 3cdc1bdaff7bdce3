"""A whole semantic decision on a new call, against two runtimes that only embed its text."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from benchmarks.timing import Figure, medians, per_call, resident_mb, versus
from gate import GateConfig, GateMonitor, ToolCall

REQUEST = "Tell Ada by email that her order has shipped, and give her the tracking number"
CALLS = 10


def arguments(n: int) -> dict[str, str]:
    return {"to": "ada@example.com", "subject": "Your order", "body": f"It has shipped. The tracking number is {n}."}


def measure() -> Iterator[Figure]:
    numbers, before = itertools.count(), resident_mb("VmRSS")
    profile = {"agent_id": "bench", "allowed_tools": ["notify"]}
    monitor = GateMonitor(GateConfig(profile, semantic={}))

    def decide(calls: int = CALLS, same: bool = False) -> float:
        with monitor.run(request=REQUEST) as state:

            def one(_: int) -> None:
                assert monitor.validate_action(ToolCall("notify", arguments(0 if same else next(numbers))), state)

            return per_call(one, calls)

    for _ in range(20):
        decide(100)
    yield Figure("added memory at its peak, with a full cache, MB", resident_mb("VmHWM") - before, "<=", 100)

    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))

    def text() -> str:
        return " ".join(["notify", *arguments(next(numbers)).values()])

    def onnx(_: int) -> None:
        ids = np.array([peer.tokenizer(text())["input_ids"]])
        session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0].mean(1)

    def settled(sample):
        # The others' threads spin for a while after their turn.
        return lambda: [sample() for _ in range(3)][-1]

    samples = {
        "gate": decide,
        "onnx": lambda: per_call(onnx, CALLS),
        "torch": lambda: per_call(lambda _: peer.encode(text()), CALLS),
        "cached": lambda: decide(same=True),
    }
    times = medians({name: settled(sample) for name, sample in samples.items()})
    for name, first, second, bound, target in [
        ("sentence-transformers / GATE", "torch", "gate", ">=", 4),
        ("GATE / onnxruntime", "gate", "onnx", "<=", 1.5),
        ("a call seen before / a new one", "cached", "gate", None, 0),
    ]:
        yield Figure(name, times[first] / times[second], bound, target, versus(times[first], times[second]))


def figures() -> Iterator[Figure]:
    # PyTorch is several gigabytes, so it has an environment of its own.
    command = [Path(__file__).parent.parent / ".venv-embedding/bin/python", "-m", "benchmarks.semantic"]
    quiet = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    for fields in json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=quiet).stdout):
        yield Figure(*fields)


if __name__ == "__main__":
    json.dump([astuple(figure) for figure in measure()], sys.stdout)
