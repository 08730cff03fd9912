// Following streams. A browser has six connections to a host for all its tabs, so a tab has one
// subscription for all that it shows, and none while it is hidden.
import { Atom } from "../atom";
import { RETRY_EVERY_MS, Refusal, asRefusal, isAway, pause, read, stream } from "./client";
import { CorruptStream, Replica } from "./replica";
import type * as v1 from "./v1";

/** The replica of a stream that the page shows, with the cursor from which to resume it. */
export class Followed extends Replica {
  error: Refusal | undefined;
  /** Rises at most once a frame of the screen. */
  readonly version = new Atom(0);
  userCount = 0;
  private cursor = "";
  private isDue = false;

  constructor(
    readonly name: string,
    afterSeq?: number,
  ) {
    super(afterSeq);
  }

  start(): Partial<v1.Subscription> {
    return this.cursor ? { stream: this.name, cursor: this.cursor } : { stream: this.name, after_seq: this.afterSeq };
  }

  take(response: v1.SubscribeResponse): void {
    if (this.error) {
      return;
    }
    try {
      this.apply(response);
      this.cursor = response.cursor || this.cursor;
    } catch (error) {
      if (!(error instanceof CorruptStream)) {
        throw error;
      }
      // Only this stream is given up. The others on the connection go on.
      this.error = new Refusal("corrupt", error.message);
    }
    this.announce();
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
    own.error ??= errors[index]?.isTransient ? undefined : errors[index];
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
