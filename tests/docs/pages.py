"""Reads the manual's Markdown: its fenced blocks, headings and links."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


@dataclass
class Block:
    language: str
    text: str

    @property
    def file_name(self):
        """The name in a listing's first line, as in `# model.ir`."""
        match = re.match(r"(?:#|//) (\w+\.\w+)\n", self.text)
        return match and match[1]


def blocks(page):
    return [Block(*match.groups()) for match in FENCED.finditer(page.read_text())]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    found = set()
    for heading in re.findall(r"^#+ (.*)$", prose(page), re.M):
        anchor = base = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{base}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page, root):
    """The links that lead to nothing under `root`."""
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if re.match(r"https?://", link):
            continue
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        found = target.exists() and target.is_relative_to(root)
        if not found or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(root)}: {link}")
    return broken
