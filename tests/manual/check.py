"""Checks the manual: runs its examples, parses the commands that it only mentions, and follows its links.

A page's `sh` blocks run in order, in one bash with a new home folder and a gateway of its own. A command
that exits non-zero fails the page. An HTML comment on the line before a block changes how it is treated:

    <!-- not run: REASON -->
        The block cannot run in a test. Its `runstead` commands must still parse.
    <!-- stays running, and is ready once it prints: TEXT -->
        The block is one command that does not end, such as a server. It runs in the background, and
        the next block waits for that text.
    <!-- saved as: FILE -->
        The block is a file, which later commands use.

A `text` block right after an `sh` block shows what that block printed. It holds ids and times, so it is
not compared; `--update` writes it again from a real run.

Environment:
    RUNSTEAD_BINARY   the binary (default: target/debug/runstead)
    RUNSTEAD_INTEROP  what tests/interop/install made (default: target/interop)
    HERMES_SAMPLES    a folder with Hermes Agent's state.db and kanban.db (default: ../shared/data/hermes)
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import examples
import links
import mentions
from pages import ROOT, Page

# Examples spend most of their time waiting, so a few pages run at once even on two cores.
PAGES_AT_ONCE = 4


def required_path(variable: str, default: Path, inside: str = "") -> Path:
    path = Path(os.environ.get(variable, default)).resolve()
    if not (path / inside).exists():
        sys.exit(f"{path / inside} does not exist; `--help` says what {variable} must name")
    return path


def check_page(page: Page, programs: examples.Programs, update: bool) -> list[str]:
    started = time.monotonic()
    problems = page.problems + links.check(page) + mentions.check(page, programs.binary)
    outcome = examples.run(page, programs)
    problems += outcome.problems
    if update and not problems:
        page.write_outputs(outcome.outputs)

    verdict = "FAILED" if problems else "ok"
    seconds = time.monotonic() - started
    lines = [f"{verdict:6} {page.name} (blocks run: {len(outcome.outputs)}, {seconds:.0f} s)"]
    lines += [
        f"         line {block.line} is not run: {block.not_run}" for block in page.blocks if block.not_run
    ]
    print("\n".join(lines), flush=True)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tests/manual/run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pages", nargs="*", type=Path, help="the pages to check (default: all)")
    parser.add_argument("--update", action="store_true", help="write each example's output into its page")
    arguments = parser.parse_args()

    programs = examples.Programs(
        binary=required_path("RUNSTEAD_BINARY", ROOT / "target/debug/runstead"),
        interop=required_path("RUNSTEAD_INTEROP", ROOT / "target/interop", "client/bin/python"),
        hermes_samples=required_path("HERMES_SAMPLES", ROOT / "../shared/data/hermes", "state.db"),
    )
    paths = arguments.pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    pages = [Page(path.resolve()) for path in paths]

    problems = []
    with ThreadPoolExecutor(PAGES_AT_ONCE) as pool:
        for found in pool.map(lambda page: check_page(page, programs, arguments.update), pages):
            problems += found
    if not arguments.pages:
        # The other pages at the top of the repository link into the manual, but are no part of it.
        for path in sorted(ROOT.glob("*.md")):
            if path not in paths:
                problems += links.check(Page(path))

    for problem in problems:
        print(f"\n{problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
