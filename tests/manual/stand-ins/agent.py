#!/usr/bin/env python3
"""Stands in for the agents `claude`, `codex` and `hermes`, which would need an account and a network.

It answers a workflow node with a value that fits the node's schema, and any other prompt with one line.
As `claude mcp add NAME -- COMMAND`, it starts the command and checks that it answers as an MCP server.
"""

import json
import re
import subprocess
import sys

SCHEMA_IN_PROMPT = re.compile(r"## Required answer shape\s+```json\n(.*?)\n```", re.DOTALL)


def sample(schema: dict, name: str) -> object:
    if "enum" in schema:
        return schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {key: sample(value, key) for key, value in schema.get("properties", {}).items()}
        case "array":
            count = max(schema.get("minItems", 1), 1)
            return [sample(schema.get("items", {}), f"{name} {index + 1}") for index in range(count)]
        case _:
            return f"sample {name}"


def answer(prompt: str) -> str:
    schema = SCHEMA_IN_PROMPT.search(prompt)
    if not schema:
        return "Done."
    return f"```json\n{json.dumps(sample(json.loads(schema[1]), 'answer'))}\n```"


def check_mcp_server(command: list[str]) -> None:
    client = {"name": "stand-in", "version": "1"}
    parameters = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(json.dumps(request), file=server.stdin, flush=True)
        reply = server.stdout.readline()
        server.terminate()
    if "serverInfo" not in reply:
        sys.exit(f"{' '.join(command)} did not answer as an MCP server: {reply!r}")


def main(arguments: list[str]) -> None:
    if arguments[:2] == ["mcp", "add"]:
        check_mcp_server(arguments[arguments.index("--") + 1 :])
    elif "-q" in arguments:
        # Hermes takes its prompt as an argument.
        print(answer(arguments[arguments.index("-q") + 1]))
    else:
        print(answer(sys.stdin.read()))


if __name__ == "__main__":
    main(sys.argv[1:])
