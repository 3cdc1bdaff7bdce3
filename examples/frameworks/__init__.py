"""One policy in each framework, with no key: `.venv/bin/python -m examples.frameworks.pydantic_agent`, and so on."""
