"""The manual's links lead somewhere, and it covers what users can meet or set."""

import dataclasses
import re
from pathlib import Path

import pytest

from watchtrain.cli.main import main
from watchtrain.records.findings import KINDS
from watchtrain.rules.thresholds import Thresholds

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """GitHub makes them from headings: lower case, no punctuation, and hyphens for spaces."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        yield (page.parent / path if path else page).resolve(), anchor


def help_of(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_every_page_is_linked_from_an_index():
    indexes = [page for page in PAGES if page.name == "README.md"]
    listed = {target for index in indexes for target, _ in links(index)}
    assert not {page.resolve() for page in DOCS.rglob("*.md")} - listed


def test_every_kind_of_finding_has_an_entry_with_an_example_and_advice():
    index = DOCS / "findings" / "README.md"
    entries = {}
    for page in index.parent.glob("*.md"):
        entries |= re.findall(r"^## `([\w-]+)`\n(.*?)(?=^## |\Z)", page.read_text(), flags=re.M | re.S)
    assert entries.keys() == KINDS.keys()
    for kind, entry in entries.items():
        assert entry.startswith("\n> "), f"{kind} has no example message"
        assert "what to do" in entry.lower(), f"{kind} has no advice"
        assert f"`{kind}`" in index.read_text()


def test_every_threshold_is_listed_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", prose(DOCS / "findings" / "README.md"), flags=re.M)
    assert {name: float(default) for name, default in rows} == dataclasses.asdict(Thresholds())


def test_every_command_and_option_is_documented(capsys):
    commands = re.findall(r"^    (\w+) ", help_of(capsys), flags=re.M)
    assert "attach" in commands
    for command in commands:
        usage = re.search(rf"`{command} [^`]*`", prose(DOCS / "commands.md"))
        assert usage, f"{command} is not in commands.md"
        # `run` has too many options for one line, so it has a page.
        text = prose(DOCS / "no-code.md") if command == "run" else usage[0]
        options = set(re.findall(r"^  (--[\w-]+)", help_of(capsys, command), flags=re.M))
        assert not options - set(re.findall(r"--[\w-]+", text)), command
