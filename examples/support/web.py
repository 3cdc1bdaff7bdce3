"""One wrapped agent behind a web app, which passes the tenant and the signed-in user with each request.

.venv/bin/uvicorn --factory examples.support.web:create_app
curl localhost:8000/chat -H 'Authorization: Bearer alice-at-acme' --json '{"message": "Refund 20 on order 17"}'

A refund of more than 100 is held, across restarts too, until someone approves it:

.venv/bin/gate approvals list --store .shop/gate
.venv/bin/gate approvals approve ID --store .shop/gate
"""

import sqlite3
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import BaseModel, Field

from examples.support.agent import build_agent
from examples.support.shop import Shop
from gate import ApprovalRequest, ToolExecutionBlocked


class User(NamedTuple):
    tenant: str
    id: str


class Chat(BaseModel):
    message: str
    thread: str = Field("main", max_length=100)


# Stands in for your sign-in.
TOKENS = {
    "alice-at-acme": User("acme", "alice"),
    "bob-at-acme": User("acme", "bob"),
    "alice-at-globex": User("globex", "alice"),
}


def signed_in(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    if credentials.credentials not in TOKENS:
        raise HTTPException(401, "unknown token")
    return TOKENS[credentials.credentials]


def create_app(folder: Path = Path(".shop")) -> FastAPI:
    folder.mkdir(exist_ok=True)
    shops = {user.tenant: Shop(folder / f"{user.tenant}.db") for user in TOKENS.values()}
    current_shop: ContextVar[Shop] = ContextVar("shop")
    checkpointer = SqliteSaver(sqlite3.connect(folder / "threads.db", check_same_thread=False))
    agent = build_agent(current_shop.get, checkpointer, store=str(folder / "gate"))
    app = FastAPI()

    def thread(user: User, name: str) -> dict[str, Any]:
        # GATE keeps tenants apart, but LangGraph's checkpointer knows only the thread's id.
        return {"configurable": {"thread_id": f"{user.tenant}/{user.id}/{name}"}}

    @app.post("/chat")
    def chat(body: Chat, user: Annotated[User, Depends(signed_in)]) -> dict[str, str]:
        current_shop.set(shops[user.tenant])
        try:
            with agent.monitor.run(tenant_id=user.tenant, context={"user_id": user.id}):
                reply = agent.invoke({"messages": [("user", body.message)]}, thread(user, body.thread))
        except ToolExecutionBlocked as refusal:
            raise HTTPException(403, str(refusal)) from None
        if held := reply.get("__interrupt__"):
            return {"reply": "A manager is looking at this.", "request_id": held[0].value["request_id"]}
        return {"reply": reply["messages"][-1].text}

    @app.get("/chat")
    def latest(user: Annotated[User, Depends(signed_in)], name: str = "main") -> dict[str, str]:
        messages = agent.get_state(thread(user, name)).values.get("messages")
        return {"reply": messages[-1].text if messages else ""}

    @agent.approval_queue.subscribe
    def finish(request: ApprovalRequest) -> None:
        if request.status in ("approved", "rejected", "expired"):
            current_shop.set(shops[request.tenant_id])
            agent.invoke(None, {"configurable": {"thread_id": request.conversation}})

    return app
