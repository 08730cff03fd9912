"""Checks that a page's relative links lead to files, and their anchors to headings."""

import functools
import re
from pathlib import Path

from pages import Page

LINK_TARGET = re.compile(r"\]\(([^)\s]+)\)")
CODE_SPAN = re.compile(r"`[^`]*`")


@functools.cache
def anchors(path: Path) -> set[str]:
    """The anchors that GitHub gives a page's headings. A heading that repeats gets `-1`, `-2` and so on."""
    found: set[str] = set()
    for _, line in Page(path).prose:
        heading = re.fullmatch(r"#+ (.*)", line)
        if not heading:
            continue
        slug = re.sub(r"[^\w\- ]", "", heading[1].lower()).replace(" ", "-")
        anchor = slug
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        found.add(anchor)
    return found


def check(page: Page) -> list[str]:
    problems = []
    for number, line in page.prose:
        for target in LINK_TARGET.findall(CODE_SPAN.sub("", line)):
            if target.startswith(("http://", "https://")):
                continue
            file, _, anchor = target.partition("#")
            path = (page.path.parent / file).resolve() if file else page.path
            if not path.exists():
                problems.append(f"{page.name}:{number}: the link {target} leads to no file")
            elif anchor and path.suffix == ".md" and anchor not in anchors(path):
                problems.append(f"{page.name}:{number}: the link {target} leads to no heading")
    return problems
