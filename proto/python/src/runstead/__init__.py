"""The Python client of a Runstead gateway.

Start with `Client`, or with `AsyncClient` under asyncio. Both reconnect after a lost connection, retry calls,
and resume subscriptions where they were cut off. A call that fails raises `RunsteadError`. The API's messages
and enums are in `v1`.

To write to a session, use `Client.turn`, which yields a `Turn`. `message` builds a message, and `text_of`
reads one. To watch a session or a board, use `Client.follow`, which yields a `Replica`: a local copy of its
state.

To do tasks, put the decorator `worker` on a function. That makes a `Worker`, whose `run` calls the function
with a `Job` for each attempt at a task. The function can raise `RateLimited` to be tried again later."""

from runstead import v1
from runstead._async_client import AsyncClient, AsyncTurn
from runstead._client import Client, Turn
from runstead._errors import RunsteadError
from runstead._job import Job, RateLimited
from runstead._messages import message, text_of
from runstead._replica import Replica
from runstead._worker import Worker, worker

__all__ = [
    "AsyncClient",
    "AsyncTurn",
    "Client",
    "Job",
    "RateLimited",
    "Replica",
    "RunsteadError",
    "Turn",
    "Worker",
    "message",
    "text_of",
    "v1",
    "worker",
]
