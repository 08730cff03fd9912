"""A Runstead client that reconnects, resumes and retries by itself."""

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
