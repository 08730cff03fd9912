"""The worker and the client for Temporal in the benchmark of workflow steps.

The script takes `work` or `launch`, and the server's address.
"""

import asyncio
import contextlib
import sys
import uuid
from datetime import timedelta

from steps import STEPS, measure
from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def step() -> dict[str, bool]:
    return {"done": True}


@workflow.defn
class Chain:
    @workflow.run
    async def run(self) -> int:
        limit = timedelta(minutes=5)
        return sum(
            [
                (await workflow.execute_activity(step, start_to_close_timeout=limit))["done"]
                for _ in range(STEPS)
            ]
        )


async def connect(address: str) -> Client:
    for _ in range(600):
        with contextlib.suppress(RuntimeError, RPCError):
            client = await Client.connect(address)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
            return client
        await asyncio.sleep(0.1)
    raise TimeoutError("Temporal did not start")


async def work(address: str) -> None:
    # Temporal's workflow sandbox is turned off, because it would only slow Temporal down.
    runner = UnsandboxedWorkflowRunner()
    await Worker(
        await connect(address), task_queue="q", workflows=[Chain], activities=[step], workflow_runner=runner
    ).run()


async def launch(address: str) -> None:
    client = await connect(address)

    async def run() -> None:
        assert await client.execute_workflow(Chain.run, id=uuid.uuid4().hex, task_queue="q") == STEPS

    await measure(run)


if __name__ == "__main__":
    asyncio.run({"work": work, "launch": launch}[sys.argv[1]](*sys.argv[2:]))
