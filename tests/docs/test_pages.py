import itertools
import re
from urllib.parse import unquote, urlsplit

import pytest

from scripts import reference
from tests.docs.pages import PAGES, tokens


def links(page):
    """Each as a file and an anchor, leaving out those to other sites."""
    for token in tokens(page):
        for child in token.children or ():
            if child.type == "link_open" and not (url := urlsplit(child.attrs["href"])).scheme:
                yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def anchors(page):
    titles = [title.content for start, title in itertools.pairwise(tokens(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_links_every_page():
    assert {page.name for page in PAGES[1:]} <= {path.name for path, _ in links(PAGES[0])}


def test_every_public_name_has_a_docstring():
    assert not [name for name, thing in reference.public().items() if not reference.docstring(thing)]


def test_the_reference_is_up_to_date():
    written = reference.PAGE.read_text(encoding="utf-8")
    assert written.splitlines() == reference.render().splitlines(), "Run `make reference`."
