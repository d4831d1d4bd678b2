"""The manual's links lead somewhere, and the messages that it explains exist."""

import re

from tests.cluster.sandbox.layout import PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *(PROJECT / "docs").rglob("*.md")]
SOURCES = [file for folder in PROJECT.iterdir()
           if (folder / "CMakeLists.txt").exists() and folder.name != "tests"
           for file in folder.rglob("*.?pp")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)}


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    assert len(links) > len(PAGES)
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(PROJECT)})" not in readme] == []


def test_the_pages_that_the_source_names_exist():
    files = [PROJECT / "dev", *(PROJECT / "packaging").glob("*.*"), *SOURCES]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert len(named) > 3
    assert [page for page in named if not (PROJECT / page).exists()] == []


def test_troubleshooting_quotes_real_messages():
    # A long message is several adjacent literals.
    source = re.sub(r'"\s*\n\s*"', "", "\n".join(file.read_text() for file in SOURCES))
    explained = prose(PROJECT / "docs/guides/troubleshooting.md").split("\n## ", 1)[1]
    quoted = [text for cell in re.findall(r"^\| (`.*?`) \|", explained, re.MULTILINE)
              for text in re.findall(r"`(.*?)`", cell)]
    assert len(quoted) > 30
    assert [text for text in quoted
            if not re.search(".{1,30}".join(map(re.escape, text.split("…"))), source)] == []
