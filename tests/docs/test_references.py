"""Every link within the manual leads somewhere, and so does every mention of a page in the source."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = [each for each in ROOT.iterdir() if each.is_dir() and not re.match(r"build|\.", each.name)]
PAGES = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in folder.rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [
        f"{page.name} links to {target.name}#{anchor}"
        for page, target, anchor in found
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {target for target, _ in links(ROOT / "README.md")} == set()


def test_the_source_names_only_pages_that_exist():
    files = (each for folder in FOLDERS for each in folder.rglob("*") if each.is_file())
    texts = (each.read_text(errors="replace") for each in files if each.suffix != ".pyc")
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert len(named) > 5
    assert [name for name in named if not (ROOT / name).exists()] == []
