"""Splits a Markdown page into its prose and its fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Any other language is refused, so that a block of commands cannot escape the test by its label.
LANGUAGES = {"sh", "text", "json", "yaml", "toml", "ini", "python", "rust", "proto"}

MARKER = re.compile(r"<!-- (?P<kind>[^:]+): (?P<value>\S.*) -->")


@dataclass
class Block:
    language: str
    line: int
    """The number of the line with the opening fence, from 1."""
    end_line: int
    text: str
    not_run: str = ""
    ready_text: str = ""
    saved_as: str = ""


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path.relative_to(ROOT))
        self.lines = path.read_text(encoding="utf-8").splitlines()
        self.blocks: list[Block] = []
        self.prose: list[tuple[int, str]] = []
        self.problems: list[str] = []

        opening = None
        for number, line in enumerate(self.lines, 1):
            is_fence = line.lstrip().startswith(("```", "~~~"))
            if is_fence and opening is None:
                opening = number
            elif line.strip() == "```" and opening is not None:
                self._add_block(opening, number)
                opening = None
            elif opening is None:
                self.prose.append((number, line))
        if opening is not None:
            self.problems.append(f"{self.name}:{opening}: the block is never closed")

    def _add_block(self, opening: int, closing: int) -> None:
        language = self.lines[opening - 1].strip().removeprefix("```")
        block = Block(language, opening, closing, "\n".join(self.lines[opening : closing - 1]))
        self.blocks.append(block)
        place = f"{self.name}:{opening}"
        if language not in LANGUAGES:
            self.problems.append(f"{place}: label the block as one of {', '.join(sorted(LANGUAGES))}")

        before = self.lines[opening - 2].strip()
        if not before.startswith("<!--"):
            return
        marker = MARKER.fullmatch(before)
        kind = marker["kind"] if marker else None
        if kind == "not run":
            block.not_run = marker["value"]
        elif kind == "stays running, and is ready once it prints":
            block.ready_text = marker["value"]
        elif kind == "saved as":
            block.saved_as = marker["value"]
        else:
            self.problems.append(f"{place}: {before} is not a marker that `tests/manual/run --help` lists")

    def write_outputs(self, outputs: dict[int, str]) -> None:
        """Fills each `text` block that directly follows a block which ran. `outputs` is keyed by line."""
        lines = list(self.lines)
        # Working from the end keeps the line numbers of earlier blocks valid.
        for command, shown in reversed(list(zip(self.blocks, self.blocks[1:], strict=False))):
            is_adjacent = shown.line == command.end_line + 2
            if shown.language == "text" and is_adjacent and command.line in outputs:
                printed = outputs[command.line].strip("\n").splitlines()
                lines[shown.line : shown.end_line - 1] = [line.rstrip() for line in printed]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")
