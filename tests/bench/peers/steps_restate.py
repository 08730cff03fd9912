"""The worker and the client for Restate in the benchmark of workflow steps.

The script takes `work` or `launch`, and the ports of the admin API, the ingress and the worker.
"""

import asyncio
import contextlib
import sys
import uuid

import aiohttp
import hypercorn
import hypercorn.asyncio
import restate
from steps import STEPS, measure

chain = restate.Workflow("Chain")


async def step() -> dict[str, bool]:
    return {"done": True}


@chain.main()
async def run(context: restate.WorkflowContext) -> int:
    return sum([(await context.run_typed(f"s{number}", step))["done"] for number in range(STEPS)])


async def work(_admin: str, _ingress: str, worker: str) -> None:
    config = hypercorn.Config.from_mapping(
        bind=[f"127.0.0.1:{worker}"],
        loglevel="error",
        h2_max_concurrent_streams=1000,
        keep_alive_max_requests=2**31,
        keep_alive_timeout=3600,
    )
    await hypercorn.asyncio.serve(restate.app([chain]), config)


async def launch(admin: str, ingress: str, worker: str) -> None:
    async with aiohttp.ClientSession(raise_for_status=True) as http:

        async def once() -> None:
            url = f"http://127.0.0.1:{ingress}/Chain/{uuid.uuid4()}/run"
            async with http.post(url, skip_auto_headers=["Content-Type"]) as response:
                assert await response.json() == STEPS

        for _ in range(600):
            with contextlib.suppress(aiohttp.ClientError):
                await http.post(
                    f"http://127.0.0.1:{admin}/deployments", json={"uri": f"http://127.0.0.1:{worker}"}
                )
                await once()
                break
            await asyncio.sleep(0.1)
        await measure(once)


if __name__ == "__main__":
    asyncio.run({"work": work, "launch": launch}[sys.argv[1]](*sys.argv[2:]))
