// Follows the streams that a tab shows, all with one `Subscribe` call.
import { Atom } from "../atom";
import { Refusal, asRefusal, read, stream } from "./client";
import { keepOpen } from "./connection";
import { CorruptStream, Replica } from "./replica";
import type * as v1 from "./v1";

/** The replica of a stream that the page shows, with the cursor from which to resume it. */
export class Followed extends Replica {
  error: Refusal | undefined;
  /** Rises at most once a frame of the screen. */
  readonly version = new Atom(0);
  userCount = 0;
  private cursor = "";
  private isAnnouncementDue = false;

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
    if (!this.isAnnouncementDue) {
      this.isAnnouncementDue = true;
      requestAnimationFrame(() => {
        this.isAnnouncementDue = false;
        this.version.set(this.version.value + 1);
      });
    }
  }
}

const followed = new Map<string, Followed>();

function healthy(): Followed[] {
  return [...followed.values()].filter((replica) => !replica.error);
}

/** The streams that the latest call asked for. */
let subscribed: Followed[] = [];

async function subscribe(signal: AbortSignal): Promise<void> {
  subscribed = healthy();
  const subscriptions = subscribed.map((replica) => replica.start());
  for await (const response of stream("StreamService/Subscribe", { subscriptions }, signal)) {
    if (signal.aborted) {
      return;
    }
    followed.get(response.stream)?.take(response);
  }
}

async function refusalOf(name: string): Promise<Refusal | undefined> {
  try {
    await read("StreamService/ListEvents", { stream: name, limit: 1 });
    return undefined;
  } catch (error) {
    return asRefusal(error);
  }
}

/** One stream's refusal ends the whole call, so each is read alone to find which it was. */
async function markRefused(refusal: Refusal): Promise<void> {
  if (refusal.reason.startsWith("cursor_")) {
    // The log was restored or replaced, so nothing on the page can be trusted.
    location.reload();
    return;
  }
  const isAlone = subscribed.length === 1;
  const mark = async (replica: Followed) => {
    const error = isAlone ? refusal : await refusalOf(replica.name);
    if (error && !error.isTransient) {
      replica.error ??= error;
    }
    replica.announce();
  };
  await Promise.all(subscribed.map(mark));
}

const restart = keepOpen({ isWanted: () => healthy().length > 0, run: subscribe, onRefusal: markRefused });

/** Returns the stream's replica, and a function that stops following it. */
export function follow(name: string, afterSeq?: number): [Followed, () => void] {
  const replica = followed.get(name) ?? new Followed(name, afterSeq);
  replica.userCount++;
  if (replica.userCount === 1) {
    followed.set(name, replica);
    restart();
  }
  const release = () => {
    replica.userCount--;
    if (replica.userCount === 0) {
      followed.delete(name);
      restart();
    }
  };
  return [replica, release];
}
