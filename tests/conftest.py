import os
import socket

import pytest
from helpers import HAS_CREWAI
from services import postgres_server

os.environ.update(
    LANGSMITH_TRACING="false", OTEL_SDK_DISABLED="true", DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true"
)

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
# CrewAI has an environment of its own, which has none of the other frameworks.
collect_ignore = [
    f"adapters/test_{name}.py" for name in (["openai_agents", "pydantic_ai"] if HAS_CREWAI else ["crewai"])
]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skipped test fails in CI: {report.longrepr}"
    return report


@pytest.fixture
def ran():
    """Tool bodies append to this, so that a test can say exactly what ran."""
    return []


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The `store` setting for a new store of each kind."""
    if request.param == "memory":
        return None
    is_folder = request.param == "sqlite"
    location = str(tmp_path / "store") if is_folder else request.getfixturevalue("postgres").new_database()
    return {"location": location, "key": str(tmp_path / "master.key")}


@pytest.fixture(autouse=True)
def no_real_lookups(monkeypatch):
    """Tests that want a name resolved put their own fake in its place."""
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"{host} would have been looked up")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
