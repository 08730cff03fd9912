"""The `worker` decorator, which runs a Python function for each task that the gateway assigns."""

import asyncio
import contextlib
import inspect
import json
import os
import signal
import socket
import sys
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future

from runstead import v1
from runstead._async_client import AsyncClient
from runstead._client import Client
from runstead._job import Job, RateLimited, masked
from runstead._link import Link, Run, logger

# How long a worker that is asked to stop waits for its runs to end and their verdicts to be acknowledged.
STOP_TIMEOUT_S = 10
# The further wait for the verdict of a function that outlasted `STOP_TIMEOUT_S`.
LATE_VERDICT_S = 1
ERROR_CHARACTERS = 4000


def _own_process() -> v1.LocalProcess | None:
    """Identifies this process, so that a gateway on the same machine can see that it has died, and need not
    wait for its leases to expire."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot_id:
            host = f"{boot_id.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None
    return v1.LocalProcess(host=host, id=os.getpid())


class Worker:
    """What `worker` makes of a function. Calling it still calls the function."""

    def __init__(self, function: Callable[[Job], object], hello: v1.Hello) -> None:
        self._function = function
        self._hello = hello

    def __call__(self, job: Job) -> object:
        return self._function(job)

    def run(
        self, address: str | None = None, token: str | None = None, *, ca_file: str | None = None
    ) -> None:
        """Works until Ctrl-C or SIGTERM, and then gives its tasks back. If a function is still running
        10 seconds later, at a second signal, or when its lease has run out, it ends the process."""
        working = set[asyncio.Task[None]]()

        def on_overrun() -> None:
            _exit_if_any(working)

        def stop() -> None:
            if serving.cancelling():
                _exit_if_any(working)
            serving.cancel()
            loop.call_later(STOP_TIMEOUT_S, _exit_if_any, working)

        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            serving = loop.create_task(self._serve(address, token, ca_file, working, on_overrun))
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    loop.add_signal_handler(number, stop)
            while not serving.done():
                # `sys.exit` in a task that a function made breaks out of the loop. Once the loop
                # resumes, the function gets it as that task's exception.
                with contextlib.suppress(asyncio.CancelledError, SystemExit):
                    loop.run_until_complete(serving)
            if not serving.cancelled():
                serving.result()

    async def serve(
        self, address: str | None = None, token: str | None = None, *, ca_file: str | None = None
    ) -> None:
        """Works until it is cancelled, and then gives each task back once its function has returned."""
        await self._serve(address, token, ca_file, set(), lambda: None)

    async def _serve(
        self,
        address: str | None,
        token: str | None,
        ca_file: str | None,
        working: set[asyncio.Task[None]],
        on_overrun: Callable[[], None],
    ) -> None:
        async def work_on(run: Run) -> None:
            # `call_soon` puts the verdict behind the function's last calls of `job.log`.
            asyncio.get_running_loop().call_soon(link.finish, run, await self._attempt(run))

        def begin(run: Run) -> None:
            task = asyncio.create_task(work_on(run))
            working.add(task)
            task.add_done_callback(working.discard)

        hello = v1.Hello(worker_id=uuid.uuid4().hex, process=_own_process())
        hello.MergeFrom(self._hello)
        async with AsyncClient(address, token, ca_file=ca_file) as async_client:
            await async_client.get_status()
            # This client is left open, for any function that outlasts the stop.
            client = Client(address, token, ca_file=ca_file)
            link = Link(hello, client, async_client, begin, on_overrun)
            link_task = asyncio.create_task(link.keep_open())
            try:
                await asyncio.shield(link_task)
            finally:
                await _wind_down(link, link_task)

    async def _attempt(self, run: Run) -> v1.Verdict:
        # An assignment may arrive after its lease has expired, so the work waits for a confirmed lease.
        await run.leased.wait()
        if run.stopped.is_set():
            return v1.Verdict(outcome=v1.RUN_OUTCOME_RELEASED)
        is_on_loop = inspect.iscoroutinefunction(self._function)
        try:
            if is_on_loop:
                result: object = self._function(run.job)
            else:
                result = (await _in_thread(self._function, run.job)).result()
            # A plain decorator hides that a function is async.
            if inspect.isawaitable(result):
                is_on_loop = True
                result = await _until_stopped(run, result)
            handoff = v1.Handoff(result=_result_text(result, run))
            verdict = v1.Verdict(outcome=v1.RUN_OUTCOME_COMPLETED, handoff=handoff)
        except RateLimited as cause:
            verdict = v1.Verdict(outcome=v1.RUN_OUTCOME_RATE_LIMITED, error=_error_text(cause, run))
        except BaseException as cause:
            # Under `serve`, Ctrl-C lands in whichever coroutine is running.
            if isinstance(cause, KeyboardInterrupt) and is_on_loop:
                raise
            if not run.stopped.is_set():
                logger.exception("the task %s failed", run.job.task.id)
            verdict = v1.Verdict(outcome=v1.RUN_OUTCOME_FAILED, error=_error_text(cause, run))
        # What a function returns after it was told to stop may be half done.
        return v1.Verdict(outcome=v1.RUN_OUTCOME_RELEASED) if run.stopped.is_set() else verdict


def _result_text(result: object, run: Run) -> str:
    if result is None:
        return ""
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    text = masked(text, run.token)
    if len(text.encode()) > 256 << 10:
        raise ValueError("the result is over the limit of 256 KiB; attach it as a file")
    return text


def _error_text(cause: BaseException, run: Run) -> str:
    text = type(cause).__name__
    # An exception's `__str__` can raise too.
    with contextlib.suppress(Exception):
        text += f": {cause}"
    return masked(text, run.token)[:ERROR_CHARACTERS].encode(errors="replace").decode()


async def _in_thread(function: Callable[[Job], object], job: Job) -> Future[object]:
    """Calls the function in a thread. It returns a finished `concurrent.futures.Future`, since an asyncio
    future cannot hold every exception."""
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()
    outcome = Future[object]()

    def call() -> None:
        try:
            outcome.set_result(function(job))
        except BaseException as cause:  # noqa: BLE001
            outcome.set_exception(cause)
        # The loop is closed if the worker has failed meanwhile.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(ended.set)

    # The thread is a daemon, so that it cannot keep the process alive after the worker has ended.
    threading.Thread(target=call, name=f"runstead {job.task.id}", daemon=True).start()
    await ended.wait()
    return outcome


async def _until_stopped(run: Run, work: Awaitable[object]) -> object:
    # It runs in the caller's task, since `sys.exit` in a task of its own would end the event loop.
    task = asyncio.current_task()
    assert task

    async def cancel_when_stopped() -> None:
        await run.stopped.wait()
        task.cancel()

    stopping = asyncio.create_task(cancel_when_stopped())
    try:
        return await work
    finally:
        stopping.cancel()


async def _wind_down(link: Link, link_task: asyncio.Task[None]) -> None:
    """Stops every run, waits for the verdicts to be acknowledged, and closes the stream to the gateway."""
    link.take_no_more()
    give_up_at = time.monotonic() + STOP_TIMEOUT_S
    try:
        while True:
            for run in link.runs.values():
                run.stop()
            # While a function runs, the link must renew its lease, or the task could start elsewhere.
            if any(run.verdict is None for run in link.runs.values()):
                give_up_at = max(give_up_at, time.monotonic() + LATE_VERDICT_S)
            if link_task.done() or not link.runs or time.monotonic() > give_up_at:
                return
            await asyncio.sleep(0.01)
    finally:
        link_task.cancel()


def _exit_if_any(working: set[asyncio.Task[None]]) -> None:
    """Ends the process if a function is still running, since a thread cannot be stopped. An orderly
    exit would close the link first, and then wait for any threads that the function has started."""
    if not working:
        return
    logger.error("ending the process, since a function has not stopped; have it watch job.stopped")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(1)


def worker(
    *profiles: str, slots: int = 1, boards: Sequence[str] = (), name: str = ""
) -> Callable[[Callable[[Job], object]], Worker]:
    """Makes a function, plain or async, the worker for the cards and workflow nodes of these profiles.

    What it returns is the task's result: text as it is, and anything else as JSON. An exception is a
    failed attempt. Returning does not approve a review, and leaves that to a person.
    """
    if not all(isinstance(profile, str) for profile in profiles):
        raise TypeError('write @worker() or @worker("PROFILE"), with the brackets')
    # The offer tells the gateway which tasks this worker takes.
    offer = v1.Offer(profiles=profiles, kinds=[v1.TASK_KIND_CARD, v1.TASK_KIND_NODE], boards=boards)
    hello = v1.Hello(name=name or f"{socket.gethostname()}:{os.getpid()}", offer=offer, slots=slots)
    return lambda function: Worker(function, hello)
