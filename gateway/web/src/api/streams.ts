// Following streams. A browser has six connections to a host for all its tabs, so a tab has one
// subscription for all that it shows, and none while it is hidden.
import { Atom } from "../atom";
import { RETRY_EVERY_MS, asRefusal, isAway, pause, read, stream, type Refusal } from "./client";
import type * as v1 from "./v1";

export type Rows = Map<string, v1.Row>;

export function applyPage(rows: Rows, page: v1.SnapshotPage): void {
  page.rows.forEach((row) => rows.set(row.key, row));
  page.texts.forEach(({ key, text }) => append(rows, key, text));
}

function append(rows: Rows, key: string, text: string): void {
  const row = rows.get(key);
  if (row) {
    rows.set(key, { ...row, text: row.text + text });
  }
}

export class Followed {
  rows: Rows = new Map();
  seq = 0;
  isReady = false;
  error: Refusal | undefined;
  /** Rises at most once a frame of the screen. */
  readonly version = new Atom(0);
  readonly listeners = new Set<(record: v1.Record) => void>();
  userCount = 0;
  private cursor = "";
  private uncommitted: v1.Record[] = [];
  private snapshot: Rows = new Map();
  private isDue = false;

  /** With `afterSeq` it gets no snapshot, and has only the rows that change. */
  constructor(
    readonly name: string,
    private afterSeq?: number,
  ) {
    this.seq = afterSeq ?? 0;
  }

  start(): Partial<v1.Subscription> {
    return this.cursor ? { stream: this.name, cursor: this.cursor } : { stream: this.name, after_seq: this.afterSeq };
  }

  take({ snapshot, frames, cursor }: v1.SubscribeResponse): void {
    if (snapshot) {
      this.snapshot = snapshot.first ? new Map<string, v1.Row>() : this.snapshot;
      applyPage(this.snapshot, snapshot);
      if (snapshot.last) {
        [this.rows, this.seq, this.isReady, this.uncommitted] = [this.snapshot, snapshot.seq, true, []];
      }
    }
    for (const record of frames?.records ?? []) {
      this.uncommitted.push(record);
      if (record.ends_commit) {
        this.uncommitted.splice(0).forEach((own) => this.apply(own));
      }
    }
    this.cursor = cursor || this.cursor;
    this.announce();
  }

  private apply(record: v1.Record): void {
    for (const change of record.changes) {
      if (change.upsert) {
        this.rows.set(change.upsert.key, change.upsert);
      } else if (change.append) {
        append(this.rows, change.append.key, record.event?.text ?? "");
      } else if (change.remove) {
        this.rows.delete(change.remove);
      }
    }
    this.seq = record.seq;
    this.listeners.forEach((listener) => listener(record));
  }

  announce(): void {
    if (!this.isDue) {
      this.isDue = true;
      requestAnimationFrame(() => {
        this.isDue = false;
        this.version.set(this.version.value + 1);
      });
    }
  }
}

const followed = new Map<string, Followed>();
let connection: AbortController | undefined;
let reconnecting: number | undefined;

/** One stream's refusal ends the whole call, so each is tried alone to find which. */
async function blame(all: Followed[], refusal: Refusal): Promise<void> {
  const probe = (own: Followed) =>
    read("StreamService/ListEvents", { stream: own.name, limit: 1 }).then(() => undefined, asRefusal);
  const errors = all.length === 1 ? [refusal] : await Promise.all(all.map(probe));
  all.forEach((own, index) => {
    own.error = errors[index]?.isTransient ? undefined : errors[index];
    own.announce();
  });
}

async function connect(signal: AbortSignal): Promise<void> {
  for (; !signal.aborted; await pause(RETRY_EVERY_MS)) {
    const all = [...followed.values()].filter((own) => !own.error);
    if (all.length === 0) {
      return;
    }
    try {
      for await (const response of stream(
        "StreamService/Subscribe",
        { subscriptions: all.map((own) => own.start()) },
        signal,
      )) {
        if (signal.aborted) {
          return;
        }
        followed.get(response.stream)?.take(response);
      }
    } catch (error) {
      const refusal = asRefusal(error);
      if (signal.aborted) {
        return;
      } else if (refusal.isTransient) {
        isAway.set(true);
      } else if (refusal.reason.startsWith("cursor_")) {
        // The log was restored or replaced, so nothing on the page can be trusted.
        location.reload();
      } else {
        await blame(all, refusal);
      }
    }
  }
}

function reconnect(): void {
  connection?.abort();
  clearTimeout(reconnecting);
  reconnecting = setTimeout(() => {
    if (!document.hidden) {
      connection = new AbortController();
      void connect(connection.signal);
    }
  });
}

document.addEventListener("visibilitychange", reconnect);

/** Gives the stream, and the way to let go of it. */
export function follow(name: string, afterSeq?: number): [Followed, () => void] {
  const own = followed.get(name) ?? new Followed(name, afterSeq);
  if (own.userCount++ === 0) {
    followed.set(name, own);
    reconnect();
  }
  const release = () => {
    if (--own.userCount === 0) {
      followed.delete(name);
      reconnect();
    }
  };
  return [own, release];
}
