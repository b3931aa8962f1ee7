"""The manual names only files that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = "cli|common|execd|libdrmaa|master|monitoring|scripts|shepherd|tests"
SOURCE_PATH = re.compile(rf"(?<![\w/.$-])(?:{FOLDERS})/[\w/.-]*")
LINK = re.compile(r"\]\(([^):#]+)[)#]")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_path_and_link_leads_somewhere(page):
    text = page.read_text()
    paths = [ROOT / path.rstrip(".") for path in SOURCE_PATH.findall(text)]
    paths += [page.parent / link for link in LINK.findall(text)]
    assert [str(path) for path in paths if not path.exists()] == []
