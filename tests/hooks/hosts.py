"""Each host's side of the hook protocol. The fields are those that its own types require."""

import itertools
import json
import os

from helpers import gate

HOSTS = ["claude-code", "codex", "gemini"]
EVENTS = {"prompt": "UserPromptSubmit", "before": "PreToolUse", "after": "PostToolUse"}
GEMINI_EVENTS = {"prompt": "BeforeAgent", "before": "BeforeTool", "after": "AfterTool"}
call_ids = itertools.count()


class Host:
    def __init__(self, name, policy, session="one"):
        self.name, self.policy, self.session, self.cwd = name, policy, session, policy.parent
        self.home = policy.parent.parent / f"{policy.parent.name}-home"

    def payload(self, event, call_id=None, **fields):
        common = {"session_id": self.session, "transcript_path": "transcript.jsonl", "cwd": str(self.cwd), **fields}
        if self.name == "gemini":
            return {**common, "hook_event_name": GEMINI_EVENTS[event], "timestamp": "2030-01-01T00:00:00Z"}
        own = {"model": "scripted", "turn_id": "turn"} if self.name == "codex" else {}
        ids = {} if event == "prompt" else {"tool_use_id": call_id}
        return {"hook_event_name": EVENTS[event], "permission_mode": "default", **common, **own, **ids}

    def run(self, text):
        return gate("hook", self.name, "--policy", self.policy, input=text, env={**os.environ, "HOME": str(self.home)})

    def send(self, event, call_id=None, **fields):
        done = self.run(json.dumps(self.payload(event, call_id, **fields)))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "{}")

    def before(self, tool, args, call_id=None):
        """`None`, `ask` or `deny`, and the reason."""
        answer = self.send("before", call_id or f"call{next(call_ids)}", tool_name=tool, tool_input=args)
        if self.name == "gemini":
            return answer.get("decision"), answer.get("reason")
        answer = answer.get("hookSpecificOutput", {})
        return answer.get("permissionDecision"), answer.get("permissionDecisionReason")

    def after(self, tool, args, result, call_id):
        response = {"llmContent": result, "returnDisplay": result} if self.name == "gemini" else result
        return self.send("after", call_id, tool_name=tool, tool_input=args, tool_response=response)

    def call(self, tool, args, result="ok"):
        """Both events of an allowed call. Gives the answer to the second."""
        call_id = f"call{next(call_ids)}"
        assert self.before(tool, args, call_id) == (None, None)
        return self.after(tool, args, result, call_id)
