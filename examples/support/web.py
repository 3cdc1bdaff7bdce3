"""One wrapped agent behind a web app, which passes the tenant and the signed-in user with each request.

.venv/bin/uvicorn --factory examples.support.web:create_app
curl localhost:8000/chat -H 'Authorization: Bearer alice-at-acme' --json '{"message": "Refund 20 on order 17"}'
"""

import tempfile
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, NamedTuple

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from examples.support.agent import build_agent
from examples.support.shop import Shop
from gate import ToolExecutionBlocked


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


def create_app(folder: Path | None = None) -> FastAPI:
    folder = folder or Path(tempfile.mkdtemp(prefix="shop-"))
    shops = {user.tenant: Shop(folder / f"{user.tenant}.db") for user in TOKENS.values()}
    current_shop: ContextVar[Shop] = ContextVar("shop")
    agent = build_agent(current_shop.get)
    app = FastAPI()

    @app.post("/chat")
    async def chat(body: Chat, user: Annotated[User, Depends(signed_in)]) -> dict[str, str]:
        current_shop.set(shops[user.tenant])
        # GATE keeps tenants apart, but LangGraph's checkpointer knows only the thread's id.
        config = {"configurable": {"thread_id": f"{user.tenant}/{user.id}/{body.thread}"}}
        try:
            async with agent.monitor.run(tenant_id=user.tenant, context={"user_id": user.id}):
                reply = await agent.ainvoke({"messages": [("user", body.message)]}, config)
        except ToolExecutionBlocked as refusal:
            raise HTTPException(403, str(refusal)) from None
        return {"reply": reply["messages"][-1].text}

    return app
