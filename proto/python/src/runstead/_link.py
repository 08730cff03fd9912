"""The worker's side of `WorkerService.Work`, whose runs outlast reconnections and gateway restarts.

Each run has a lease, which the worker renews with heartbeats called pulses. A run sends its output in
numbered pieces, and then its outcome, the verdict."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import grpc

from runstead import v1
from runstead._async_client import AsyncClient
from runstead._calls import method_for
from runstead._client import Client
from runstead._errors import Backoff, hung_up
from runstead._job import Job

PULSES_PER_LEASE = 6
LONGEST_BETWEEN_PULSES_S = 5.0
# The share of a lease in which a function may work. The rest is for stopping the work, and allows for a
# difference between the worker's clock and the gateway's.
WORKING_SHARE = 0.85
# A function that still runs after this share of its lease could overlap with the task's next run.
LAST_SHARE = 0.95
# How long a function may go on after it has given its own verdict.
TIME_TO_FINISH_S = 30
# A piece has at most 256 KiB, and a character 4 bytes.
PIECE_CHARACTERS = 64 << 10

logger = logging.getLogger("runstead")


@dataclass
class Run:
    """One attempt at a task, from its assignment until the gateway has acknowledged its verdict."""

    job: Job
    token: str = field(repr=False)
    lease_s: float
    steering_seq: int
    leased: asyncio.Event = field(default_factory=asyncio.Event)
    stopped: asyncio.Event = field(default_factory=asyncio.Event)
    expiry: asyncio.TimerHandle | None = None
    overrun: asyncio.TimerHandle | None = None
    finish_by: asyncio.TimerHandle | None = None
    piece_count: int = 0
    # These two are kept until the gateway acknowledges them, and are sent again on a new connection.
    piece: v1.RunOutput | None = None
    verdict: v1.Verdict | None = None
    has_closed_output: bool = False

    @property
    def between_pulses_s(self) -> float:
        return min(LONGEST_BETWEEN_PULSES_S, self.lease_s / PULSES_PER_LEASE)

    def stop(self) -> None:
        self.job.stopped.set()
        self.stopped.set()
        self.leased.set()


class Link:
    """The worker's stream to the gateway. It calls `begin` for each new run, and `on_overrun` when a run's
    lease is nearly over and its function has still not returned."""

    def __init__(
        self,
        hello: v1.Hello,
        client: Client,
        async_client: AsyncClient,
        begin: Callable[[Run], None],
        on_overrun: Callable[[], None],
    ) -> None:
        self.runs: dict[str, Run] = {}
        self._hello = hello
        self._client = client
        self._async_client = async_client
        self._begin = begin
        self._on_overrun = on_overrun
        self._outbox: asyncio.Queue[v1.WorkRequest] = asyncio.Queue()
        self._pulse_is_due = asyncio.Event()
        self._pause_s = LONGEST_BETWEEN_PULSES_S

    def take_no_more(self) -> None:
        self._hello.slots = 0
        self._outbox.put_nowait(v1.WorkRequest(slots=0))

    def finish(self, run: Run, verdict: v1.Verdict) -> None:
        verdict.run_token = run.token
        run.verdict = verdict
        run.job._flush()
        self._send_next(run)

    async def keep_open(self) -> None:
        """Ends only with an error that is final, as when the token is revoked."""
        client = self._async_client
        backoff = Backoff(math.inf, client._gateways)
        while True:
            self._outbox = asyncio.Queue()
            del self._hello.runs[:]
            self._hello.runs.extend(
                v1.HeldRun(run_token=run.token, steering_seq=run.steering_seq) for run in self.runs.values()
            )
            self._outbox.put_nowait(v1.WorkRequest(hello=self._hello))
            call: Any = client._gateways.current.stream_stream(*method_for(v1.WorkRequest))(
                metadata=client._address.metadata
            )
            helpers = [asyncio.create_task(self._write(call)), asyncio.create_task(self._pulse())]
            try:
                async for response in call:
                    backoff.reset()
                    self._handle(response)
                pause_s = backoff.pause_after(hung_up())
            except grpc.RpcError as failure:
                pause_s = backoff.pause_after(failure)
            finally:
                for each in (*helpers, call):
                    each.cancel()
            await asyncio.sleep(pause_s)

    async def _write(self, call: Any) -> None:
        # If the call has ended, `keep_open` gets the reason from its responses.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await call.write(await self._outbox.get())

    async def _pulse(self) -> None:
        while True:
            self._pulse_is_due.clear()
            if self.runs:
                self._outbox.put_nowait(v1.WorkRequest(pulse=time.monotonic_ns() // 1000))
            for run in self.runs.values():
                # An empty piece keeps its session's turn open.
                if run.piece_count and not (run.piece or run.has_closed_output):
                    self._outbox.put_nowait(v1.WorkRequest(output=v1.RunOutput(run_token=run.token)))
            pauses_s = (run.between_pulses_s for run in self.runs.values())
            self._pause_s = min(pauses_s, default=LONGEST_BETWEEN_PULSES_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._pause_s):
                    await self._pulse_is_due.wait()

    def _send_next(self, run: Run) -> None:
        """All of a run's output goes before its verdict, a piece at a time."""
        job = run.job
        is_over = run.verdict is not None
        if run.piece:
            return
        if not run.has_closed_output and (job._unsent or (is_over and run.piece_count)):
            text = job._unsent[:PIECE_CHARACTERS]
            job._unsent = job._unsent[PIECE_CHARACTERS:]
            run.piece_count += 1
            run.has_closed_output = is_over and not job._unsent
            run.piece = v1.RunOutput(
                run_token=run.token,
                number=run.piece_count,
                text=text,
                prompt=job.prompt if run.piece_count == 1 else "",
                last=run.has_closed_output,
            )
            self._outbox.put_nowait(v1.WorkRequest(output=run.piece))
        elif is_over:
            run.has_closed_output = True
            self._outbox.put_nowait(v1.WorkRequest(verdict=run.verdict))

    def _handle(self, response: v1.WorkResponse) -> None:
        match response.WhichOneof("kind"):
            case "welcome":
                logger.info("connected as %s", response.welcome.id)
                for each in self.runs.values():
                    if each.piece:
                        self._outbox.put_nowait(v1.WorkRequest(output=each.piece))
                    self._send_next(each)
            case "assignment" if response.assignment.run_token not in self.runs:
                self._take(response.assignment)
            case "renewal":
                for token in set(response.renewal.run_tokens) & self.runs.keys():
                    self._renew(self.runs[token], response.renewal.pulse / 1e6)
            case "revocation" if run := self.runs.get(response.revocation.run_token):
                # A revocation with no reason means that the run reported its own outcome. Its function may
                # take a moment to finish.
                if response.revocation.reason:
                    run.stop()
                elif not run.finish_by:
                    run.finish_by = asyncio.get_running_loop().call_later(TIME_TO_FINISH_S, run.stop)
            case "steering" if run := self.runs.get(response.steering.run_token):
                if response.steering.seq > run.steering_seq:
                    run.steering_seq = response.steering.seq
                    run.job.steering.append(response.steering.comment)
            case "output_taken" if run := self.runs.get(response.output_taken.run_token):
                if run.piece and run.piece.number == response.output_taken.number:
                    run.piece = None
                    self._send_next(run)
            case "verdict_taken" if run := self.runs.pop(response.verdict_taken.run_token, None):
                for timer in filter(None, (run.expiry, run.overrun, run.finish_by)):
                    timer.cancel()

    def _take(self, assignment: v1.Assignment) -> None:
        job = Job(assignment, self._client, self._async_client, lambda: self._send_next(run))
        lease = assignment.lease
        run = Run(job, assignment.run_token, lease.lease_ms / 1000, lease.steering_seq)
        self.runs[run.token] = run
        # A pulse's number is the time at which it was sent, in microseconds. If the assignment names a recent
        # one, and the next is due soon enough, the lease counts from it. Otherwise a pulse is sent now.
        age_s = time.monotonic() - assignment.pulse / 1e6 if assignment.HasField("pulse") else math.inf
        if max(age_s, self._pause_s) <= run.between_pulses_s:
            self._renew(run, assignment.pulse / 1e6)
        else:
            self._pulse_is_due.set()
        self._begin(run)

    def _renew(self, run: Run, pulsed_at: float) -> None:
        for timer in filter(None, (run.expiry, run.overrun)):
            timer.cancel()
        loop = asyncio.get_running_loop()
        age_s = time.monotonic() - pulsed_at
        run.expiry = loop.call_later(run.lease_s * WORKING_SHARE - age_s, run.stop)
        run.overrun = loop.call_later(run.lease_s * LAST_SHARE - age_s, self._check_stopped, run)
        run.leased.set()

    def _check_stopped(self, run: Run) -> None:
        # A run that gave its own verdict is not tried again elsewhere, so it may go on.
        if run.verdict is None and not run.finish_by:
            self._on_overrun()
