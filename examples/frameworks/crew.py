"""CrewAI's pins need their own environment: `make build-crewai`, then run this with `.venv-crewai/bin/python`."""

import json
import os
import uuid
from typing import Any

from examples.frameworks.shop import POLICY, REQUEST, SCRIPT, issue_refund
from gate import wrap_agent

QUIET = (
    "CREWAI_DISABLE_TELEMETRY",
    "CREWAI_DISABLE_TRACKING",
    "CREWAI_DISABLE_VERSION_CHECK",
    "CREWAI_TESTING",
    "OTEL_SDK_DISABLED",
)
os.environ.update(dict.fromkeys(QUIET, "true"), CREWAI_TRACING_ENABLED="false", ANONYMIZED_TELEMETRY="false")

from crewai import Agent, BaseLLM, Crew, Task  # noqa: E402 (it reads those settings on import)
from crewai.tools import tool  # noqa: E402


class Scripted(BaseLLM):
    """Makes the calls, natively or as text, then answers with all that its tools said."""

    turns: Any
    native: bool = True

    def call(self, messages: Any, *args: Any, **options: Any) -> Any:
        self._track_token_usage_internal({"prompt_tokens": 90, "completion_tokens": 10})
        if self.native:
            told = [message["content"] for message in messages if message["role"] == "tool"]
        else:
            said = [message["content"] for message in messages if message["role"] == "assistant"]
            told = [text.partition("Observation:")[2].partition("\n\n")[0].strip() for text in said]
        answered = len(told)
        one_by_one = [[call] for calls in self.turns for call in calls]
        for turn in self.turns if self.native else one_by_one:
            if answered <= 0 and self.native:
                return [
                    {
                        "id": uuid.uuid4().hex,
                        "type": "function",
                        "function": {"name": name, "arguments": json.dumps(args)},
                    }
                    for name, args in turn
                ]
            if answered <= 0:
                return f"Thought: next\nAction: {turn[0][0]}\nAction Input: {json.dumps(turn[0][1])}"
            answered -= len(turn)
        return ("" if self.native else "Final Answer: ") + ("\n".join(told) or "nothing")

    async def acall(self, messages: Any, *args: Any, **options: Any) -> Any:
        return self.call(messages)

    def supports_function_calling(self) -> bool:
        return self.native


def worker(tools: list[Any], turns: Any, native: bool = True, role: str = "support", **options: Any) -> Agent:
    model = Scripted(model="scripted", turns=turns, native=native)
    return Agent(role=role, goal="Help", backstory="Helps", llm=model, tools=tools, **options)


if __name__ == "__main__":
    agent = worker([tool(issue_refund)], SCRIPT)
    crew = Crew(agents=[agent], tasks=[Task(description="{request}", expected_output="An answer", agent=agent)])
    print(wrap_agent(crew, "crewai", POLICY).kickoff({"request": REQUEST}))
