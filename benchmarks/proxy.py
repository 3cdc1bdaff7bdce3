"""`gate mcp` with the audit log on, between the official Python client and server."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from mcp import Client, StdioServerParameters

from benchmarks.timing import NATIVE, Figure, medians, resident_mb, versus

POLICY = {"agent_profile": {"agent_id": "bench", "allowed_tools": ["*"]}, "store": ".gate"}
SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("bench", log_level="CRITICAL")
@server.tool()
async def nothing(n: int) -> str: return "ok"
server.run()
"""
# With no SDK, so that the proxy's own time shows.
BARE_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    size = request["params"].get("arguments", {}).get("size", 0)
    content = [{"type": "text", "text": "a line\\n" * (size // 8)}]
    result = {"tools": [{"name": "read", "inputSchema": {}}], "content": content}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def overhead(proxy: list[str]) -> Iterator[Figure]:
    server = [sys.executable, "-c", SERVER]
    commands = {
        "direct": server,
        "relayed": ["sh", "-c", 'cat | "$@" | cat', "sh", *server],
        "proxied": [*proxy, "--", *server],
        "shared": [*proxy, "--name", "bench", "--conversation", "desk", "--", *server],
    }

    async def measure() -> dict[str, float]:
        async def sample(client: Client) -> float:
            start = time.perf_counter()
            for n in range(50):
                assert not (await client.call_tool("nothing", {"n": n})).is_error
            return (time.perf_counter() - start) / 50

        async with contextlib.AsyncExitStack() as stack:
            loop, samples = asyncio.get_running_loop(), {}
            for name, (program, *args) in commands.items():
                client = await stack.enter_async_context(Client(StdioServerParameters(command=program, args=args)))
                samples[name] = lambda client=client: asyncio.run_coroutine_threadsafe(sample(client), loop).result()
            return await asyncio.to_thread(medians, samples, 41)

    times = asyncio.run(measure())
    for label, name, bound in (
        ("a no-op call, proxied / direct", "proxied", "<="),
        ("the same with --conversation", "shared", None),
        ("the same through `cat`, which only relays", "relayed", None),
    ):
        yield Figure(label, times[name] / times["direct"], bound, 1.1, versus(times[name], times["direct"]))


def scale(proxy: list[str]) -> Iterator[Figure]:
    with subprocess.Popen(
        [*proxy, "--", sys.executable, "-c", BARE_SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:

        def call(**arguments: int) -> float:
            request = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": "read", "arguments": arguments},
            }
            start = time.perf_counter()
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
            assert b"isError" not in child.stdout.readline()[:300]
            return time.perf_counter() - start

        for n in range(100_000):
            call(n=n)
        yield Figure("peak memory over 100,000 calls, MB", resident_mb("VmHWM", child.pid), "<=", 30)
        times = medians({"large": lambda: call(size=10**7), "small": lambda: call(size=10**5)})
        ratio = times["large"] / times["small"] / 100
        yield Figure("time a byte of a result, 10 MB / 100 KB", ratio, "<=", 2, versus(times["large"], times["small"]))


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gate.json").write_text(json.dumps(POLICY))
        proxy = [str(NATIVE), "mcp", "--policy", f"{folder}/gate.json"]
        yield from overhead(proxy)
        yield from scale(proxy)
