"""The blocking client, which threads can share."""

import contextlib
import copy
import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from runstead import v1
from runstead._address import Address
from runstead._calls import Resumption, is_safe_to_repeat, method_for, next_page, with_id
from runstead._errors import (
    LAST_ATTEMPT_TIMEOUT_S,
    Backoff,
    CloseState,
    RunsteadError,
    hung_up,
    must_not_wait,
)
from runstead._messages import chunks, fields_of, session_scope, to_send_ahead
from runstead._replica import Replica
from runstead.v1._methods import Calls

T = TypeVar("T")


class Client(Calls):
    """One connection to a gateway, which threads can share. Each unary RPC is a method that takes
    its request's fields, such as `create_session(title="Tides")`.

    The address and token default to RUNSTEAD_ADDR and RUNSTEAD_TOKEN, else to the local gateway's.
    Several addresses, with commas between, are tried in turn.
    Calls are retried for `retry_for_s` while the gateway is unreachable.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | None = None,
        retry_for_s: float = 30,
    ) -> None:
        self._address = Address.find(address, token, ca_file)
        self._retry_for_s = retry_for_s
        self._close_state = CloseState()
        self._gateways = self._address.connect(grpc)

    def with_token(self, token: str) -> Self:
        """The same connection, with another token, such as a run's."""
        other = copy.copy(self)
        other._address = replace(self._address, token=token)
        return other

    def close(self) -> None:
        """Closes the connection. Calls and subscriptions, open or later, raise the reason `closed`."""
        self._close_state.is_closed = True
        for channel in self._gateways.channels:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _retrying(self, attempt: Callable[[], T], is_repeatable: bool = True) -> T:
        backoff = Backoff(self._retry_for_s if is_repeatable else 0, self._gateways)
        while True:
            try:
                with self._close_state.guard():
                    return attempt()
            except grpc.RpcError as failure:
                time.sleep(backoff.pause_after(failure))

    def call(self, request: Message) -> Any:
        """Makes any unary call. A command gets an id, so that retrying it is safe. A method that is unsafe to
        repeat, such as a tool call, is never retried."""
        command: Any = with_id(request)
        for field in to_send_ahead(command):
            field.spill(self.put_blob(session_scope(command.session_id), field.content))
        return self._retrying(lambda: self._once(command), is_safe_to_repeat(request))

    def _once(self, request: Message, timeout_s: float | None = None) -> Any:
        method: Any = self._gateways.current.unary_unary(*method_for(type(request)))
        return method(request, metadata=self._address.metadata, timeout=timeout_s)

    def _responses(self, request: Message) -> Generator[Any, None, None]:
        with self._close_state.guard():
            call: Any = self._gateways.current.unary_stream(*method_for(type(request)))(
                request, metadata=self._address.metadata
            )
            try:
                yield from call
            finally:
                call.cancel()

    def _all(self, request: Message) -> list[Any]:
        def attempt() -> list[Any]:
            return [response for response in self._responses(request)]

        return self._retrying(attempt)

    def _reconnecting(self, request: Message, *, follow: bool) -> Generator[Any, None, None]:
        """Makes a streaming call again whenever it is cut off, with the request as it then stands."""
        backoff = Backoff(self._retry_for_s, self._gateways)
        while True:
            try:
                with contextlib.closing(self._responses(request)) as responses:
                    for response in responses:
                        backoff.reset()
                        backoff.retry_for_s = math.inf if follow else self._retry_for_s
                        yield response
                if not follow:
                    return
                time.sleep(backoff.pause_after(hung_up()))
            except grpc.RpcError as failure:
                time.sleep(backoff.pause_after(failure))

    def subscribe(
        self, *streams: str | v1.Subscription, follow: bool = True
    ) -> Iterator[v1.SubscribeResponse]:
        """Follows streams with no gap and no repeat, for however long the gateway is unreachable."""
        resumption = Resumption(streams, follow)
        with contextlib.closing(self._reconnecting(resumption.request, follow=follow)) as responses:
            for response in responses:
                if resumption.advance(response):
                    yield response

    def watch_listings(self, request: v1.WatchListingsRequest) -> Iterator[v1.WatchListingsResponse]:
        """A page of each listing that is asked for, and again after every change or reconnection."""
        yield from self._reconnecting(request, follow=True)

    def follow(self, stream: str) -> Iterator[Replica]:
        """A stream's live rows, at once and after every change. It is the same replica each time."""
        replica = Replica()
        for response in self.subscribe(stream):
            if replica.apply(response):
                yield replica

    def records(self, stream: str, after_seq: int = 0, *, follow: bool = False) -> Iterator[v1.Record]:
        """A stream's history."""
        for response in self.subscribe(v1.Subscription(stream=stream, after_seq=after_seq), follow=follow):
            yield from response.frames.records

    def get(self, stream: str, at_seq: int | None = None) -> Replica:
        """A stream's rows, now or as they were at a record."""
        replica = Replica()
        for page in self._all(v1.GetRequest(stream=stream, at_seq=at_seq)):
            replica.apply(v1.SubscribeResponse(snapshot=page.snapshot))
        return replica

    def items(self, request: Message | None) -> Iterator[Any]:
        """Every item of a listing, fetched a page at a time."""
        while request is not None:
            items, request = next_page(request, self.call(request))
            yield from items

    def messages(
        self, session_id: str, *, all: bool = False, at_seq: int | None = None
    ) -> Iterator[v1.Message]:
        """What the model sees, or `all` messages, with whole content in place of blobs."""
        for message in self.items(v1.ListMessagesRequest(session_id=session_id, all=all, at_seq=at_seq)):
            for field in fields_of(message):
                if field.sha256:
                    field.fill(self.get_blob(session_scope(session_id), field.sha256))
            yield message

    def put_blob(self, scope: v1.BlobScope, data: bytes) -> v1.BlobRef:
        def attempt() -> Any:
            method = self._gateways.current.stream_unary(*method_for(v1.PutBlobRequest))
            return method(chunks(scope, data), metadata=self._address.metadata)

        stored: v1.PutBlobResponse = self._retrying(attempt)
        return stored.blob

    def get_blob(self, scope: v1.BlobScope, sha256: str) -> bytes:
        return b"".join(chunk.data for chunk in self._all(v1.GetBlobRequest(scope=scope, sha256=sha256)))

    @contextlib.contextmanager
    def turn(self, session_id: str, *, lease_ms: int = 30_000) -> Iterator["Turn"]:
        """Makes this client the session's only writer, renewing its lease meanwhile. An exception
        closes the turn as failed, keeping what was streamed."""
        epoch = (self.begin_turn(session_id=session_id, lease_ms=lease_ms)).epoch
        ended = threading.Event()

        def renew() -> None:
            # The lease is renewed after each third of it. If that fails, the next write reports a lost turn.
            with contextlib.suppress(RunsteadError):
                while not ended.wait(lease_ms / 3000):
                    self.renew_turn(session_id=session_id, epoch=epoch)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield Turn(self, session_id, epoch)
        except BaseException as cause:
            # Only the exception's type is recorded, since its text may hold a secret.
            ending = with_id(
                v1.EndTurnRequest(session_id=session_id, epoch=epoch, error=type(cause).__name__)
            )
            # A turn that cannot be ended runs out with its lease.
            with contextlib.suppress(RunsteadError, grpc.RpcError), self._close_state.guard():
                if must_not_wait(cause):
                    self._once(ending, LAST_ATTEMPT_TIMEOUT_S)
                else:
                    self.call(ending)
            raise
        else:
            self.end_turn(session_id=session_id, epoch=epoch)
        finally:
            ended.set()


class Turn:
    """Writes to a session as its only writer. Once the turn has been interrupted or taken over, its calls
    raise the reason `turn_lost`."""

    def __init__(self, client: Client, session_id: str, epoch: int) -> None:
        self._client = client
        self.session_id = session_id
        self.epoch = epoch

    def write(self, text: str = "", *, reasoning: str = "") -> None:
        """Adds to the reply, durably."""
        if text or reasoning:
            self._client.append_reply(
                session_id=self.session_id, epoch=self.epoch, text=text, reasoning=reasoning
            )

    def finish(self, rest: v1.Message | None = None) -> int:
        """Makes the reply a message, with the tool calls and usage of `rest`, and returns its id."""
        finished = self._client.finish_reply(session_id=self.session_id, epoch=self.epoch, message=rest)
        return finished.message_id

    def reply(self, pieces: Iterable[str]) -> int:
        """Streams a whole reply."""
        for piece in pieces:
            self.write(piece)
        return self.finish()

    def append(self, message: v1.Message) -> int:
        """Adds a whole message, such as a tool's result."""
        added = self._client.append_message(session_id=self.session_id, epoch=self.epoch, message=message)
        return added.message_id
