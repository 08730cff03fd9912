"""Checks the `runstead` commands that are not run: those in prose, and in blocks marked `not run`.

Each is given to the binary with `--help` added. That runs nothing, and still refuses an unknown
subcommand or flag. It does not notice a missing argument.
"""

import functools
import itertools
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pages import Page

SHELL_OPERATORS = set("();<>|&")
ASSIGNMENT = re.compile(r"\w+=.*")


def is_operator(word: str) -> bool:
    return set(word) <= SHELL_OPERATORS


def commands_in(line: str) -> Iterator[tuple[str, ...]]:
    """The arguments of each `runstead` command on a line of shell, up to any `--`."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for index, word in enumerate(words):
        previous = words[index - 1] if index else ";"
        begins_command = is_operator(previous) or previous == "--" or ASSIGNMENT.fullmatch(previous)
        if word == "runstead" and begins_command:
            rest = words[index + 1 :]
            yield tuple(itertools.takewhile(lambda each: each != "--" and not is_operator(each), rest))


@functools.cache
def refusal(binary: Path, arguments: tuple[str, ...]) -> str:
    command = [binary, *arguments, "--help"]
    result = subprocess.run(command, check=False, capture_output=True, text=True, timeout=60)
    if result.returncode == 0:
        return ""
    return result.stderr.strip() or f"it exited with {result.returncode}"


def check(page: Page, binary: Path) -> list[str]:
    lines = []
    for number, line in page.prose:
        lines += [(number, span) for span in re.findall(r"`([^`]*)`", line) if span.startswith("runstead ")]
    for block in page.blocks:
        if block.not_run:
            lines += [(block.line, line) for line in block.text.replace("\\\n", " ").splitlines()]

    problems = []
    for number, line in lines:
        for arguments in commands_in(line):
            if reason := refusal(binary, arguments):
                problems.append(f"{page.name}:{number}: `{line}` does not parse:\n{reason}")
    return problems
