"""A stdio server with no SDK, for what a good one would never do. It logs each line that it gets.

`scripted_server.py FOLDER` lists the tools in FOLDER/tools.json, one to a page. A call is answered by writing out its
`reply` argument, with the request's id in place of `$ID`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

folder, tasks = Path(sys.argv[1]), {}
helper = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
(folder / "pids").write_text(f"{os.getpid()} {helper.pid}")

for line in sys.stdin:
    with (folder / "received").open("a") as log:
        log.write(line)
    message = json.loads(line)
    params, result = message.get("params", {}), {}
    reply = params.get("reply") or params.get("arguments", {}).get("reply")
    if reply == "exit":
        os._exit(1)
    if "id" not in message or "method" not in message or reply == "never":
        continue
    if message["method"] == "tools/list":
        tools, page = json.loads((folder / "tools.json").read_text()), int(params.get("cursor", 0))
        result = {"tools": tools[page : page + 1], **({"nextCursor": str(page + 1)} if tools[page + 1 :] else {})}
    reply = reply or json.dumps({"jsonrpc": "2.0", "id": "$ID", "result": result})
    print(reply.replace('"$ID"', json.dumps(message["id"])), flush=True)
