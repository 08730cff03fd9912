"""What the blocking and the asyncio client share: finding methods, command ids, paging and resuming."""

import functools
import os
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from google.protobuf.message import Message

from runstead import v1
from runstead.v1 import rpc_options_pb2

Fields = ParamSpec("Fields")
Response = TypeVar("Response", bound=Message)


class Method(NamedTuple):
    """The arguments with which a gRPC channel makes a method."""

    path: str
    serialize: Callable[[Any], bytes]
    parse: Callable[[bytes], Any]


@functools.cache
def _descriptors() -> dict[str, Any]:
    """Each method's descriptor, by the name of its request."""
    files = {
        each.DESCRIPTOR.file
        for each in vars(v1).values()
        if isinstance(each, type) and issubclass(each, Message)
    }
    return {
        method.input_type.name: method
        for file in files
        for service in file.services_by_name.values()
        for method in service.methods
    }


@functools.cache
def _method(request_name: str) -> Method:
    method = _descriptors()[request_name]
    return Method(
        f"/{method.containing_service.full_name}/{method.name}",
        getattr(v1, request_name).SerializeToString,
        getattr(v1, method.output_type.name).FromString,
    )


def method_for(request: type[Message]) -> Method:
    return _method(request.__name__)


def _has_option(request: Message, option: object) -> bool:
    """Whether the request's method sets this option of rpc_options.proto."""
    method = _descriptors()[type(request).__name__]
    return bool(method.GetOptions().Extensions[option])


def is_safe_to_repeat(request: Message) -> bool:
    return not _has_option(request, rpc_options_pb2.unsafe_to_repeat)


def with_id(request: Response) -> Response:
    """A copy of a command with an id, so that retrying it is safe. Anything else is left alone."""
    command: Any = request
    if "options" not in request.DESCRIPTOR.fields_by_name or command.options.command_id:
        return request
    if _has_option(request, rpc_options_pb2.needs_no_command_id):
        return request
    command = type(request)()
    command.CopyFrom(request)
    # The gateway stores each command's outcome under its id. Ids that rise with time keep those entries side
    # by side in the store.
    command.options.command_id = f"{time.time_ns():016x}{os.urandom(8).hex()}"
    copy: Response = command
    return copy


class Caller:
    def call(self, request: Message) -> Any:
        raise NotImplementedError


class AsyncCaller:
    async def call(self, request: Message) -> Any:
        raise NotImplementedError


def blocking(
    request: Callable[Fields, Message], response: type[Response]
) -> Callable[Concatenate[Caller, Fields], Response]:
    """Makes a client's method for one RPC. `response` serves only the type checker."""

    def method(client: Caller, /, *arguments: Fields.args, **fields: Fields.kwargs) -> Response:
        answer: Response = client.call(request(*arguments, **fields))
        return answer

    return method


def awaitable(
    request: Callable[Fields, Message], response: type[Response]
) -> Callable[Concatenate[AsyncCaller, Fields], Coroutine[None, None, Response]]:
    async def method(client: AsyncCaller, /, *arguments: Fields.args, **fields: Fields.kwargs) -> Response:
        answer: Response = await client.call(request(*arguments, **fields))
        return answer

    return method


def next_page(request: Any, response: Any) -> tuple[Any, Any]:
    """A page's items, and the request for the next page, or None."""
    items = getattr(response, response.DESCRIPTOR.fields[0].name)
    # A listing that is always short has no pages.
    if not getattr(response, "next_page_token", ""):
        return items, None
    later = type(request)()
    later.CopyFrom(request)
    later.page_token = response.next_page_token
    return items, later


class Resumption:
    """A subscription that is moved past each response, so that opening it again gives exactly the rest."""

    def __init__(self, subscriptions: tuple[str | v1.Subscription, ...], follow: bool) -> None:
        starts = [v1.Subscription(stream=each) if isinstance(each, str) else each for each in subscriptions]
        self.request = v1.SubscribeRequest(subscriptions=starts, no_follow=not follow)
        self._starts = {start.stream: start for start in self.request.subscriptions}
        self._caught_up: set[str] = set()

    def advance(self, response: v1.SubscribeResponse) -> bool:
        """Notes the response's cursor, and returns whether to pass the response on. Only a repeated
        `caught_up` is held back."""
        if response.cursor:
            self._starts[response.stream].cursor = response.cursor
        if not response.HasField("caught_up"):
            return True
        is_first = response.stream not in self._caught_up
        self._caught_up.add(response.stream)
        return is_first
