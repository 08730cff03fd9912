"""What the engines' scripts share: a run is ten steps in a row, and a step does nothing."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable

STEPS = 10


async def measure(run: Callable[[], Awaitable[None]]) -> None:
    """Runs a trial for each line of input, which has the number of concurrent runs and the seconds."""

    async def lane(until: float) -> list[float]:
        latencies: list[float] = []
        while not latencies or time.perf_counter() < until:
            sent = time.perf_counter()
            await run()
            latencies.append(time.perf_counter() - sent)
        return latencies

    while line := await asyncio.to_thread(sys.stdin.readline):
        at_once, seconds = line.split()
        started = time.perf_counter()
        lanes = await asyncio.gather(*(lane(started + float(seconds)) for _ in range(int(at_once))))
        latencies = [latency for each in lanes for latency in each]
        print(json.dumps([STEPS * len(latencies), time.perf_counter() - started, latencies]), flush=True)
