"""Errors, and when to try again."""

import asyncio
import contextlib
import random
import time
from collections.abc import Iterator
from typing import Any

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

# gRPC reports a refused certificate like an unreachable gateway. Only the text differs, and that varies
# between gRPC's versions.
CERTIFICATE_FAILURES = (
    "CERTIFICATE_VERIFY_FAILED",
    "Hostname Verification Check failed",
    "is not in peer certificate",
)
# For the one attempt to end a turn when there is no time for more.
LAST_ATTEMPT_TIMEOUT_S = 1
# In a cluster, this is longer than the other nodes need to take over the streams of a node that has died.
TAKEOVER_S = 12


class RunsteadError(Exception):
    """A refusal or a failure. `reason` is a stable word such as `not_found`."""

    def __init__(self, reason: str, message: str, value: str = "") -> None:
        super().__init__(reason, message, value)
        self.reason = reason
        self.message = message
        self.value = value

    def __str__(self) -> str:
        return self.message

    @property
    def is_transient(self) -> bool:
        return self.reason in ("unavailable", "overloaded")


def error_of(failure: grpc.RpcError) -> RunsteadError:
    """The gateway's own error in a gRPC failure, or else one that is chosen by the failure's code and
    text."""
    text = failure.details() or ""
    for key, value in failure.trailing_metadata() or ():  # type: ignore[misc]
        if key == "grpc-status-details-bin":  # type: ignore[has-type]
            info = ErrorInfo()
            details = Status.FromString(value).details  # type: ignore[has-type]
            if any(detail.Unpack(info) for detail in details) and info.domain == "runstead":
                return RunsteadError(info.reason.lower(), text, info.metadata.get("value", ""))
    if failure.code() in (grpc.StatusCode.OUT_OF_RANGE, grpc.StatusCode.RESOURCE_EXHAUSTED):
        return RunsteadError("too_large", text)
    if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
        return RunsteadError("internal", "the server does not know this call; is it a Runstead gateway?")
    if any(sign in text for sign in CERTIFICATE_FAILURES):
        advice = "use a name that it has, and trust it with RUNSTEAD_CA_FILE or ca_file"
        return RunsteadError("invalid_argument", f"the gateway's certificate was refused; {advice}: {text}")
    if "WRONG_VERSION_NUMBER" in text:
        return RunsteadError("invalid_argument", "the server does not speak TLS; try http:// in its address")
    return RunsteadError("unavailable", f"the connection to the gateway failed: {text}")


def hung_up() -> RunsteadError:
    return RunsteadError("unavailable", "the gateway ended the call early")


def must_not_wait(cause: BaseException) -> bool:
    """Whether the program is being stopped, or has already waited for the gateway in vain."""
    return cause.is_transient if isinstance(cause, RunsteadError) else not isinstance(cause, Exception)


class CloseState:
    """Whether a connection was closed, for all the clients that share it."""

    def __init__(self) -> None:
        self.is_closed = False

    def _check(self) -> None:
        if self.is_closed:
            raise RunsteadError("closed", "the client was closed") from None

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Makes one error of the several ways in which gRPC reports a closed channel."""
        self._check()
        try:
            yield
        except (grpc.RpcError, ValueError):
            self._check()
            raise
        except asyncio.CancelledError:
            # Closing cancels the call. If the task was cancelled too, that comes first.
            if not ((task := asyncio.current_task()) and task.cancelling()):
                self._check()
            raise


class Gateways:
    """A channel to each gateway. A client uses one until it fails, and then fails over to the next."""

    def __init__(self, channels: list[Any]) -> None:
        self.channels = channels
        self.failover_count = 0

    @property
    def current(self) -> Any:
        return self.channels[self.failover_count % len(self.channels)]


class Backoff:
    """Backs off between attempts, and says when to give up."""

    def __init__(self, retry_for_s: float, gateways: Gateways) -> None:
        self.retry_for_s = retry_for_s
        self._gateways = gateways
        self._failover_count = gateways.failover_count
        self.reset()

    def reset(self) -> None:
        self._failing_since: float | None = None
        self._pause_s = 0.005

    def pause_after(self, failure: grpc.RpcError | RunsteadError) -> float:
        """Seconds to wait, if the error is worth another attempt. Otherwise it is raised."""
        error = failure if isinstance(failure, RunsteadError) else error_of(failure)
        self._failing_since = self._failing_since or time.monotonic()
        failing_for_s = time.monotonic() - self._failing_since
        # A transient error with a value names another node that is down. The next gateway would need that
        # node too, so failing over helps only if its takeover is overdue.
        if error.is_transient and (not error.value or failing_for_s > TAKEOVER_S):
            # Calls that fail together skip only one gateway.
            self._gateways.failover_count = max(self._gateways.failover_count, self._failover_count + 1)
        self._failover_count = self._gateways.failover_count
        if not error.is_transient or failing_for_s >= self.retry_for_s:
            raise error from None
        self._pause_s = min(0.5, self._pause_s * 2)
        # Jitter keeps the clients of a restarted gateway from returning all at once.
        return self._pause_s * random.uniform(0.5, 1)
