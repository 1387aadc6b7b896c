"""The docs list what the code has, and their links lead somewhere."""

import re

import pytest
from support import ROOT

import erasure_selfcheck as es

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def section(page, heading):
    return (ROOT / "docs" / page).read_text("utf-8").partition(f"{heading}\n")[2].partition("\n## ")[0]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_cause_is_listed_and_no_other():
    assert set(re.findall(r"`([\w-]+\.[\w-]+)`", section("backends.md", "## Causes"))) == set(es.CAUSES)


def test_every_backend_has_a_result_and_no_other():
    assert re.findall(r"(?m)^\| `(.*?)`", section("backends.md", "# Backends")) == list(es.BACKENDS)


def test_what_clean_does_is_said_of_every_store():
    said = section("remedies.md", "## What changes in a store")
    assert [kind.name for kind in es.STORES if f"`{kind.name}`" not in said] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
