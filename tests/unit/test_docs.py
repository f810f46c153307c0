import re
from pathlib import Path

import pytest

from inferfleet.model.api.events import MEANINGS, EventType
from inferfleet.model.failure import POLICY, Code
from inferfleet_docs.pages import pages

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("name", "text"), pages().items(), ids=list(pages()))
def test_the_references_are_current(name, text):
    assert (ROOT / "docs" / name).read_text() == text, "run `make docs`"


def test_every_code_and_event_is_described():
    assert (POLICY.keys(), MEANINGS.keys()) == (set(Code), set(EventType))


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
