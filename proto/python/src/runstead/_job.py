"""What a worker's function is given: its task, clients that act as the run, and a log."""

import asyncio
import threading
from collections.abc import Callable

from runstead import v1
from runstead._async_client import AsyncClient
from runstead._client import Client

# When more output than this waits to be sent, the older half is dropped.
UNSENT_CHARACTERS = 4 << 20


class RateLimited(Exception):
    """Raised by a worker's function to have its task tried again after a pause. It counts as no failure."""


def masked(text: str, token: str) -> str:
    return text.replace(token, "[secret]")


class Job:
    """One run of a task."""

    def __init__(
        self,
        assignment: v1.Assignment,
        client: Client,
        async_client: AsyncClient,
        on_output: Callable[[], None],
    ) -> None:
        self.task = assignment.task
        self.board = assignment.board
        self.prompt = assignment.prompt
        self.attachments = list(assignment.attachments)
        self.client = client.with_token(assignment.run_token)
        """A client with the run's token. It can report the run's outcome itself, as with `block_task`."""
        self.async_client = async_client.with_token(assignment.run_token)
        self.steering: list[v1.Comment] = []
        """The messages that people have sent to the run so far."""
        self.stopped = threading.Event()
        """Set when the run must stop. A coroutine is also cancelled, but a plain function must check this."""
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._token = assignment.run_token
        self._unsent = self._held_back = ""

    def log(self, text: str) -> None:
        """Adds to the run's session, where people can watch it. It does not wait."""
        self._loop.call_soon_threadsafe(self._queue, text.encode(errors="replace").decode())

    def _queue(self, text: str) -> None:
        text = masked(self._held_back + text, self._token)
        token = self._token
        # An ending that could be the start of the token waits for what follows it.
        starts = range(max(0, len(text) - len(token)), len(text) + 1)
        cut = next(start for start in starts if token.startswith(text[start:]))
        self._unsent += text[:cut]
        self._held_back = text[cut:]
        if len(self._unsent) > UNSENT_CHARACTERS:
            self._unsent = "[some output was dropped]\n" + self._unsent[-UNSENT_CHARACTERS // 2 :]
        self._on_output()

    def _flush(self) -> None:
        self._unsent += self._held_back
        self._held_back = ""
