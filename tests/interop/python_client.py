"""Drives the installed Python client. The first argument names what to do."""

import asyncio
import os
import socket
import sys
import tomllib
from pathlib import Path

import python_edges

import runstead
from runstead import AsyncClient, Client, Job, RateLimited, RunsteadError, message, text_of, v1, worker

STREAM = "session/chat"
WORDS = [f"é{number} " for number in range(300)]


def write():
    with Client(retry_for_s=100) as client:
        with client.turn("chat") as turn:
            turn.reply(WORDS)
        client.end_session(session_id="chat")


def follow():
    with Client() as client:
        for state in client.follow(STREAM):
            print(*[record.seq for record in state.records] or [state.seq], sep="\n", flush=True)
            assert "".join(WORDS).startswith(state.text("reply/text"))
            if state.rows["session"].session.status == v1.SESSION_STATUS_ENDED:
                assert state.rows == client.get(STREAM).rows
                return


def refusal(call):
    try:
        call()
    except RunsteadError as error:
        return error.reason, error.value


def calls():
    assert "site-packages" in runstead.__file__
    large = "ü" * 10_000_000

    async def write_large():
        async with AsyncClient() as client:
            async with client.turn("chat", lease_ms=4000) as turn:
                await turn.append(message("user", large))
                await asyncio.sleep(5)
                await turn.write("still held")
            return [text_of(each) async for each in client.messages("chat")]

    with Client() as client:
        assert asyncio.run(write_large()) == [large, "still held"]
        client.append_message(session_id="chat", message=message("user", large))
        listed = client.items(v1.ListMessagesRequest(session_id="chat", page_size=1))
        assert [each.id for each in listed] == [1, 2, 3] and text_of([*client.messages("chat")][2]) == large
        assert refusal(lambda: client.get_session(session_id="absent")) == ("not_found", "absent")
        assert refusal(lambda: list(client.follow("session/absent")))[0] == "not_found"
        assert refusal(client.with_token("wrong").get_status)[0] == "token_invalid"

        def interrupted():
            with client.turn("chat") as turn:
                client.interrupt_turn(session_id="chat")
                turn.write("late")

        assert refusal(interrupted)[0] == "turn_lost"

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        live = tomllib.loads(Path(os.environ["RUNSTEAD_HOME"], "gateway.toml").read_text())["url"]
        addresses = f"127.0.0.1:{deaf.getsockname()[1]},{live}"

        async def first_state():
            async with AsyncClient(addresses) as client:
                return await anext(client.follow(STREAM))

        with Client(addresses) as client:
            assert client.get(STREAM).rows == asyncio.run(first_state()).rows


@worker(slots=4)
async def work(job: Job):
    match job.task.title, job.task.run_count:
        case "fails", 1:
            raise KeyError("missing")
        case "limited", 1:
            raise RateLimited
        case "asks", 1:
            await job.async_client.block_task(task_id=job.task.id, reason="Which?")
        case "waits", _:
            job.log("waiting\n")
            while not job.steering:
                await asyncio.sleep(0.01)
            job.log("steered\n")
            return job.steering[0].text


modes = {"write": write, "follow": follow, "calls": calls, "edges": python_edges.check, "work": work.run}
modes[sys.argv[1]]()
