"""Each page's examples run, top to bottom, in a folder of their own."""

import re
import shlex

import pytest
import yaml
from helpers import ROOT, config, gate

from benchmarks.chart import chart

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
RUNNABLE = ("python", "yaml", "console")


def blocks(page):
    return BLOCK.findall(page.read_text())


@pytest.mark.parametrize("page", [p for p in PAGES if any(b[0] in RUNNABLE for b in blocks(p))], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, title, code in blocks(page):
        if title:
            (tmp_path / title).write_text(code)
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "yaml":
            config(**yaml.safe_load(code))
        elif language == "console":
            for command, output in re.findall(r"^\$ gate (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
                done = gate(*shlex.split(command))
                assert (done.stdout + done.stderr).strip() == output.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_code_is_documented():
    codes = re.findall(r'= "([A-Z_]+)",', (ROOT / "crates/gate-core/src/verdict.rs").read_text())
    manual = (ROOT / "docs/python.md").read_text()
    assert codes and [code for code in codes if f"`{code}`" not in manual] == []


def test_the_chart_shows_the_tables_figures():
    assert (ROOT / "docs/decisions.svg").read_text().strip() == chart()
