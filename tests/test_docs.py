"""The manual names only files and sections that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = "cli|common|execd|libdrmaa|master|monitoring|scripts|shepherd|tests"
SOURCE_PATH = re.compile(rf"(?<![\w/.$-])(?:{FOLDERS})/[\w/.-]*")
LINK = re.compile(r"\]\(([^):#]+)[)#]")
SECTION_LINK = re.compile(r"\]\(([^):#]*)#([^)]+)\)")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_path_and_link_leads_somewhere(page):
    text = page.read_text()
    paths = [ROOT / path.rstrip(".") for path in SOURCE_PATH.findall(text)]
    paths += [page.parent / link for link in LINK.findall(text)]
    assert [str(path) for path in paths if not path.exists()] == []


def anchors_of(page):
    """As GitHub makes them from headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_to_a_section_finds_its_heading(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in SECTION_LINK.findall(page.read_text())
        if anchor not in anchors_of(page.parent / file if file else page)
    ]
    assert broken == []
