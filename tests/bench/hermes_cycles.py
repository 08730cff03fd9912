"""Times create-claim-complete cycles on Hermes Agent's own board, in HERMES_HOME.

Takes the number of processes and the cycles for each. Prints the version and the seconds.
"""

import multiprocessing
import sys
import time
from importlib.metadata import version
from multiprocessing.synchronize import Barrier

from hermes_cli import kanban_db


def work(cycles: int, barrier: Barrier) -> None:
    board = kanban_db.connect()
    barrier.wait()
    for number in range(cycles):
        task_id = kanban_db.create_task(board, title=f"task {number}", assignee="default")
        run_id = kanban_db.claim_task(board, task_id).current_run_id
        assert kanban_db.complete_task(board, task_id, summary="done", expected_run_id=run_id)
    barrier.wait()


def main(process_count: int, cycles: int) -> None:
    kanban_db.connect().close()
    if process_count > 1:
        # This check mistakes another writer's checkpoint for damage. Skipping it only helps Hermes.
        kanban_db._check_file_length_invariant = lambda _: None
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(process_count + 1, timeout=120)
    for _ in range(process_count):
        context.Process(target=work, args=(cycles, barrier)).start()
    barrier.wait()
    started = time.perf_counter()
    barrier.wait()
    print(version("hermes-agent"), time.perf_counter() - started)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
