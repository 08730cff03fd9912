"""A client's copy of a stream's rows, kept up to date from the stream's frames."""

from runstead import v1
from runstead._errors import RunsteadError


class Replica:
    """A copy of a stream's rows. It knows the three row operations and no other rule, and only
    ever reflects whole commits and whole snapshots."""

    def __init__(self) -> None:
        self.rows: dict[str, v1.Row] = {}
        self.seq = 0
        self.records: list[v1.Record] = []
        """The records that made the latest change. A snapshot has none."""
        self._snapshot: dict[str, v1.Row] = {}
        self._commit: list[v1.Record] = []

    def text(self, key: str) -> str:
        """The text of a row such as `reply/text`, or nothing if there is no such row."""
        return self.rows[key].text if key in self.rows else ""

    def apply(self, response: v1.SubscribeResponse) -> bool:
        """Takes the next response of its stream, and returns whether the replica has changed."""
        self.records = []
        if response.HasField("snapshot"):
            return self._take_page(response.snapshot)
        for record in response.frames.records:
            self._take_record(record)
        return bool(self.records)

    def _take_page(self, page: v1.SnapshotPage) -> bool:
        if page.first:
            self._snapshot = {}
        self._snapshot.update((row.key, _copy(row)) for row in page.rows)
        for piece in page.texts:
            _append(self._snapshot, piece.key, piece.offset, piece.text)
        if page.last:
            self.rows = self._snapshot
            self.seq = page.seq
            self._snapshot = {}
            self._commit = []
        return page.last

    def _take_record(self, record: v1.Record) -> None:
        expected_seq = self.seq + len(self._commit) + 1
        if record.seq != expected_seq:
            raise RunsteadError("corrupt", f"got record {record.seq} in place of {expected_seq}")
        self._commit.append(record)
        if record.ends_commit:
            for each in self._commit:
                self._change_rows(each)
            self.records += self._commit
            self.seq = record.seq
            self._commit = []

    def _change_rows(self, record: v1.Record) -> None:
        for change in record.changes:
            match change.WhichOneof("operation"):
                case "upsert":
                    self.rows[change.upsert.key] = _copy(change.upsert)
                case "remove":
                    self.rows.pop(change.remove, None)
                case "append":
                    _append(self.rows, change.append.key, change.append.offset, record.event.text)
                case _:
                    raise RunsteadError(
                        "corrupt", "a record has an unknown row operation; upgrade this client"
                    )


def _copy(row: v1.Row) -> v1.Row:
    """Copies a row. A row that stayed part of its response would keep the whole response in memory."""
    return v1.Row.FromString(row.SerializeToString())


def _append(rows: dict[str, v1.Row], key: str, offset: int, text: str) -> None:
    if key not in rows or len(rows[key].text.encode()) != offset:
        raise RunsteadError("corrupt", f"row {key!r} has no text that ends at offset {offset}")
    # A protobuf message never frees a string that it has held, so the row is replaced with a copy.
    rows[key].text += text
    rows[key] = _copy(rows[key])
