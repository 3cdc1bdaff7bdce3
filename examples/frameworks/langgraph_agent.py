from langchain.agents import create_agent

from examples.frameworks.shop import POLICY, REQUEST, SCRIPT, issue_refund
from examples.scripted_model import ScriptedModel
from gate import wrap_agent

if __name__ == "__main__":
    secure = wrap_agent(create_agent(ScriptedModel(script=lambda _: SCRIPT), [issue_refund]), "langgraph", POLICY)
    print(secure.invoke({"messages": [("user", REQUEST)]})["messages"][-1].text)
