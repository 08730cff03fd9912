"""The worker and the client for Runstead in the benchmark of workflow steps.

The script takes `work` or `launch`, the gateway's address and a token.
"""

import asyncio
import json
import sys

from steps import STEPS, measure

from runstead import AsyncClient, Job, v1, worker

NODES = [
    {"id": f"s{step}", "type": "agent", "goal": "Go on.", "after": [f"s{step - 1}"] if step else []}
    for step in range(STEPS)
]


@worker("default", slots=64)
async def step(_: Job) -> dict[str, bool]:
    return {"done": True}


async def launch(address: str, token: str) -> None:
    client, spec = AsyncClient(address, token), v1.WorkflowSpec(graph_json=json.dumps({"nodes": NODES}))

    async def run() -> None:
        launched = await client.run_workflow(spec=spec)
        ended = await client.await_workflow(workflow_id=launched.workflow.id)
        assert ended.workflow.status == v1.WORKFLOW_STATUS_DONE

    await measure(run)


if __name__ == "__main__":
    asyncio.run({"work": step.serve, "launch": launch}[sys.argv[1]](*sys.argv[2:]))
