"""A function as a worker."""

import asyncio
import contextlib
import inspect
import json
import os
import signal
import socket
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from runstead import v1
from runstead._async_client import AsyncClient
from runstead._client import Client
from runstead._job import Job, RateLimited
from runstead._link import Link, Run, logger

# For runs to stop and their verdicts to be taken, once the worker is asked to stop.
STOP_TIMEOUT_S = 10
ERROR_CHARACTERS = 4000


class Worker:
    """What `worker` makes of a function. Calling it still calls the function."""

    def __init__(self, function: Callable[[Job], object], hello: v1.Hello) -> None:
        self._function, self._hello = function, hello

    def __call__(self, job: Job) -> object:
        return self._function(job)

    def run(
        self, address: str | None = None, token: str | None = None, *, ca_file: str | None = None
    ) -> None:
        """Works until Ctrl-C or SIGTERM, and then gives its tasks back."""

        async def serve() -> None:
            serving = asyncio.ensure_future(self.serve(address, token, ca_file=ca_file))
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
            with contextlib.suppress(asyncio.CancelledError):
                await serving

        asyncio.run(serve())

    async def serve(
        self, address: str | None = None, token: str | None = None, *, ca_file: str | None = None
    ) -> None:
        """Works until it is cancelled, and then gives its tasks back."""
        threads, working = ThreadPoolExecutor(self._hello.slots), set[asyncio.Task[None]]()

        async def work_on(run: Run) -> None:
            link.finish(run, await self._attempt(run, threads))

        def begin(run: Run) -> None:
            working.add(task := asyncio.create_task(work_on(run)))
            task.add_done_callback(working.discard)

        hello = v1.Hello(worker_id=uuid.uuid4().hex)
        hello.MergeFrom(self._hello)
        async with AsyncClient(address, token, ca_file=ca_file) as async_client:
            await async_client.get_status()
            # It is left open, for any function that outlasts the stop.
            link = Link(hello, (Client(address, token, ca_file=ca_file), async_client), begin)
            talking = asyncio.create_task(link.keep_open())
            try:
                await asyncio.shield(talking)
            finally:
                await _wind_down(link, talking)
                threads.shutdown(wait=False)

    async def _attempt(self, run: Run, threads: ThreadPoolExecutor) -> v1.Verdict:
        # An assignment may have been long on its way, so the work waits for a renewal.
        await run.leased.wait()
        if run.stopped.is_set():
            return v1.Verdict(outcome=v1.RUN_OUTCOME_RELEASED)
        try:
            if inspect.iscoroutinefunction(self._function):
                result = await _until_stopped(run, asyncio.ensure_future(self._function(run.job)))
            else:
                result = await asyncio.get_running_loop().run_in_executor(threads, self._function, run.job)
            verdict = v1.Verdict(outcome=v1.RUN_OUTCOME_COMPLETED, handoff=v1.Handoff(result=_text(result)))
        except RateLimited as cause:
            verdict = v1.Verdict(outcome=v1.RUN_OUTCOME_RATE_LIMITED, error=_said(cause, run))
        except (Exception, SystemExit, asyncio.CancelledError) as cause:  # noqa: BLE001
            if not run.stopped.is_set():
                logger.exception("the task %s failed", run.job.task.id)
            verdict = v1.Verdict(outcome=v1.RUN_OUTCOME_FAILED, error=_said(cause, run))
        # What a function gives after it was told to stop may be half done.
        return v1.Verdict(outcome=v1.RUN_OUTCOME_RELEASED) if run.stopped.is_set() else verdict


def _text(result: object) -> str:
    text = (
        result
        if isinstance(result, str)
        else ""
        if result is None
        else json.dumps(result, ensure_ascii=False)
    )
    if len(text.encode()) > 256 << 10:
        raise ValueError("the result is over the limit of 256 KiB; attach it as a file")
    return text


def _said(cause: BaseException, run: Run) -> str:
    text = f"{type(cause).__name__}: {cause}".replace(run.token, "[secret]")
    return text[:ERROR_CHARACTERS].encode(errors="replace").decode()


async def _until_stopped(run: Run, work: asyncio.Future[object]) -> object:
    stopping = asyncio.create_task(run.stopped.wait())
    stopping.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    finally:
        stopping.cancel()


async def _wind_down(link: Link, talking: asyncio.Task[None]) -> None:
    link.take_no_more()
    for _ in range(STOP_TIMEOUT_S * 100):
        for run in link.runs.values():
            run.stop()
        if talking.done() or not link.runs:
            break
        await asyncio.sleep(0.01)
    talking.cancel()


def worker(
    *profiles: str, slots: int = 1, boards: Sequence[str] = (), name: str = ""
) -> Callable[[Callable[[Job], object]], Worker]:
    """Makes a function, plain or async, the worker for the cards and workflow nodes of these profiles.

    What it returns is the task's result: text as it is, and anything else as JSON. An exception is a
    failed attempt.
    """
    if not all(isinstance(profile, str) for profile in profiles):
        raise TypeError('write @worker() or @worker("PROFILE"), with the brackets')
    offer = v1.Offer(profiles=profiles, kinds=[v1.TASK_KIND_CARD, v1.TASK_KIND_NODE], boards=boards)
    hello = v1.Hello(name=name or f"{socket.gethostname()}:{os.getpid()}", offer=offer, slots=slots)
    return lambda function: Worker(function, hello)
