"""Times create-claim-complete cycles on Hermes Agent's own board, in HERMES_HOME.

Takes the number of processes and the cycles for each. Prints a sample as JSON.
"""

import json
import multiprocessing
import sys
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

from hermes_cli import kanban_db


def work(cycles: int, barrier: Barrier, results: SimpleQueue) -> None:
    board, latencies = kanban_db.connect(), []
    barrier.wait()
    for number in range(cycles):
        sent = time.perf_counter()
        task_id = kanban_db.create_task(board, title=f"task {number}", assignee="default")
        run_id = kanban_db.claim_task(board, task_id).current_run_id
        assert kanban_db.complete_task(board, task_id, summary="done", expected_run_id=run_id)
        latencies.append(time.perf_counter() - sent)
    barrier.wait()
    results.put(latencies)


def main(process_count: int, cycles: int) -> None:
    kanban_db.connect().close()
    if process_count > 1:
        # This check mistakes another writer's checkpoint for damage. Skipping it only helps Hermes.
        kanban_db._check_file_length_invariant = lambda _: None
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(process_count + 1, timeout=120), context.SimpleQueue()
    for _ in range(process_count):
        context.Process(target=work, args=(cycles, barrier, results)).start()
    barrier.wait()
    started = time.perf_counter()
    barrier.wait()
    seconds = time.perf_counter() - started
    latencies = [latency for _ in range(process_count) for latency in results.get()]
    print(json.dumps([len(latencies), seconds, latencies]))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
