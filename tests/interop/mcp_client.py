"""The official MCP client takes a task through review, and runs a workflow.

Its arguments are a protocol mode, and then a URL and token, or the path of the runstead binary.
"""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

GRAPH = {
    "nodes": [
        {"id": "ask", "type": "agent", "goal": "Name a {run.thing}."},
        {"id": "end", "type": "agent", "goal": "Again.", "after": ["ask"]},
    ]
}


async def main(mode, target, token=None):
    if token:
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=120)
        transport = streamable_http_client(target, http_client=http)
    else:
        home = {"RUNSTEAD_HOME": os.environ["RUNSTEAD_HOME"]}
        transport = stdio_client(
            StdioServerParameters(command=target, args=["mcp", "--tier", "operate"], env=home)
        )
    async with Client(transport, mode=mode) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            answer = json.loads(result.content[0].text)
            assert result.is_error != answer["ok"], answer
            return answer

        names = [tool.name for tool in (await client.list_tools()).tools]
        assert sum(name.startswith("kanban_") for name in names) == (13 if token else 14), names
        task_id = (await call("kanban_create", title="Draft", assignee="writer"))["task_id"]
        steps = [
            await call("kanban_request_review", task_id=task_id, summary="Drafted", reviewer="editor"),
            await call("kanban_request_changes", task_id=task_id, reason="Shorter"),
            await call("kanban_request_review", task_id=task_id, summary="Cut"),
            await call("kanban_complete", task_id=task_id, summary="Good"),
        ]
        moves = [f"{step['status']} {step['assignee']}" for step in steps]
        assert moves == ["review editor", "ready writer", "review editor", "done editor"], steps
        assert "`sumary`" in (await call("kanban_complete", task_id=task_id, sumary="x"))["error"]

        run_id = (await call("workflow", action="run", graph=GRAPH, run_context={"thing": "tide"}))["run_id"]
        run = await call("workflow", action="wait", run_id=run_id, wait_seconds=100)
        assert (run["status"], run["result"]) == ("done", {"node": "end", "output": {"name": "neap"}}), run
        assert (
            (await client.read_resource("runstead://manual/graphs")).contents[0].text.startswith("# Graphs")
        )
        print(task_id, client.protocol_version)


asyncio.run(main(*sys.argv[1:]))
