// A client's copy of a stream's rows. It knows the three row operations and no other rule, and only ever shows
// whole commits and whole snapshots. A test holds it to the same results as the Rust and Python replicas.
import type * as v1 from "./v1";

export type Rows = Map<string, v1.Row>;

/** The frames do not fit together, so the rows can no longer be trusted. */
export class CorruptStream extends Error {}

const encoder = new TextEncoder();
/** Offsets count UTF-8 bytes. Each row's count is kept, so that an append does not encode all of its text again. */
const textBytes = new WeakMap<v1.Row, number>();

function append(rows: Rows, key: string, offset: number, text: string): void {
  const row = rows.get(key);
  if (!row || (textBytes.get(row) ?? encoder.encode(row.text).length) !== offset) {
    throw new CorruptStream(`The row ${key} has no text that ends at offset ${offset}.`);
  }
  const longer = { ...row, text: row.text + text };
  textBytes.set(longer, offset + encoder.encode(text).length);
  rows.set(key, longer);
}

export function applyPage(rows: Rows, page: v1.SnapshotPage): void {
  for (const row of page.rows) {
    rows.set(row.key, row);
  }
  for (const { key, offset, text } of page.texts) {
    append(rows, key, offset, text);
  }
}

export class Replica {
  rows: Rows = new Map();
  /** The record that the rows reflect. */
  seq: number;
  /** Whether a whole snapshot has arrived. */
  isReady = false;
  /** Each is given every record, once its commit is whole. */
  readonly listeners = new Set<(record: v1.Record) => void>();
  private partialCommit: v1.Record[] = [];
  private partialSnapshot: Rows = new Map();

  /** With `afterSeq` it starts after that record with no snapshot, and has only the rows that change. */
  constructor(protected readonly afterSeq?: number) {
    this.seq = afterSeq ?? 0;
  }

  /** Takes the next response of its stream. It throws `CorruptStream` on a gap, a repeat or a misplaced text. */
  apply({ snapshot, frames }: v1.SubscribeResponse): void {
    if (snapshot) {
      this.takePage(snapshot);
    }
    for (const record of frames?.records ?? []) {
      this.takeRecord(record);
    }
  }

  private takePage(page: v1.SnapshotPage): void {
    if (page.first) {
      this.partialSnapshot = new Map();
    }
    applyPage(this.partialSnapshot, page);
    if (page.last) {
      this.rows = this.partialSnapshot;
      this.seq = page.seq;
      this.isReady = true;
      this.partialSnapshot = new Map();
      this.partialCommit = [];
    }
  }

  private takeRecord(record: v1.Record): void {
    const expectedSeq = this.seq + this.partialCommit.length + 1;
    if (record.seq !== expectedSeq) {
      throw new CorruptStream(`Record ${record.seq} came in place of ${expectedSeq}.`);
    }
    this.partialCommit.push(record);
    if (record.ends_commit) {
      for (const committed of this.partialCommit.splice(0)) {
        this.changeRows(committed);
      }
    }
  }

  private changeRows(record: v1.Record): void {
    const lacksOlderRows = Boolean(this.afterSeq) && !this.isReady;
    for (const change of record.changes) {
      if (change.upsert) {
        this.rows.set(change.upsert.key, change.upsert);
      } else if (change.remove !== undefined) {
        this.rows.delete(change.remove);
      } else if (!change.append) {
        throw new CorruptStream(`Record ${record.seq} has an unknown row operation. Load the page again.`);
      } else if (!lacksOlderRows || this.rows.has(change.append.key)) {
        append(this.rows, change.append.key, change.append.offset, record.event?.text ?? "");
      }
    }
    this.seq = record.seq;
    for (const listener of this.listeners) {
      listener(record);
    }
  }
}
