"""Messages, and moving their large content as blobs."""

from collections.abc import Iterator
from typing import Any

from runstead import v1

CHUNK_BYTES = 1 << 20
INLINE_BYTES = 64 << 10
SEND_AHEAD_BYTES = 2 << 20
MEDIA = (v1.PART_KIND_IMAGE, v1.PART_KIND_AUDIO, v1.PART_KIND_FILE)


def message(role: str, text: str) -> v1.Message:
    """A message with one text part."""
    return v1.Message(role=role, parts=[v1.Part(kind=v1.PART_KIND_TEXT, text=text)])


def text_of(message: v1.Message) -> str:
    """The text parts, a line apart. A part that is still a blob gives its preview."""
    return "\n".join(
        part.text or part.blob.preview for part in message.parts if part.kind == v1.PART_KIND_TEXT
    )


def session_scope(session_id: str) -> v1.BlobScope:
    return v1.BlobScope(stream=f"session/{session_id}")


def chunks(scope: v1.BlobScope, data: bytes) -> Iterator[v1.PutBlobRequest]:
    for start in range(0, max(1, len(data)), CHUNK_BYTES):
        yield v1.PutBlobRequest(scope=scope, data=data[start : start + CHUNK_BYTES])


class Field:
    """A field of a message that a blob can stand in for."""

    def __init__(self, owner: v1.Part | v1.ToolCall) -> None:
        self._owner = owner
        if isinstance(owner, v1.ToolCall):
            self._name = "arguments"
            self._blob_name = "arguments_blob"
        else:
            self._name = "data" if owner.kind in MEDIA else "text"
            self._blob_name = "blob"

    @property
    def sha256(self) -> str:
        return str(getattr(self._owner, self._blob_name).sha256)

    @property
    def content(self) -> bytes:
        content = getattr(self._owner, self._name)
        return content if isinstance(content, bytes) else str(content).encode()

    def spill(self, blob: v1.BlobRef) -> None:
        """Replaces the field's content with a reference to the blob that holds it."""
        own = getattr(self._owner, self._blob_name)
        own.CopyFrom(blob)
        own.preview = "" if self._name == "data" else getattr(self._owner, self._name)[:200]
        self._owner.ClearField(self._name)

    def fill(self, content: bytes) -> None:
        """Replaces the field's reference to a blob with that blob's content."""
        setattr(
            self._owner, self._name, content if self._name == "data" else content.decode(errors="replace")
        )
        self._owner.ClearField(self._blob_name)


def fields_of(message: v1.Message) -> list[Field]:
    return [*map(Field, message.parts), *map(Field, message.tool_calls)]


def to_send_ahead(request: Any) -> list[Field]:
    """The fields of a large request that must be uploaded as blobs before the request is sent."""
    carries_message = isinstance(request, v1.AppendMessageRequest | v1.FinishReplyRequest)
    if not carries_message or request.ByteSize() <= SEND_AHEAD_BYTES:
        return []
    return [field for field in fields_of(request.message) if len(field.content) > INLINE_BYTES]
