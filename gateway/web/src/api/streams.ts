// The streams that a tab shows, which its one streaming call keeps current.
import { Atom } from "../atom";
import { Refusal, read } from "./client";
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

  readAlone(signal: AbortSignal): Promise<unknown> {
    return read("StreamService/ListEvents", { stream: this.name, limit: 1 }, signal);
  }

  giveUp(refusal: Refusal): void {
    this.error ??= refusal;
    this.announce();
  }

  private announce(): void {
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

/** Rises when a stream is wanted, or is no longer wanted. */
export const streamsVersion = new Atom(0);

function announceChange(): void {
  streamsVersion.set(streamsVersion.value + 1);
}

export function wantedStreams(): Followed[] {
  return [...followed.values()].filter((replica) => !replica.error);
}

/** Returns the stream's replica, and a function that stops following it. */
export function follow(name: string, afterSeq?: number): [Followed, () => void] {
  const replica = followed.get(name) ?? new Followed(name, afterSeq);
  replica.userCount++;
  if (replica.userCount === 1) {
    followed.set(name, replica);
    announceChange();
  }
  const release = () => {
    replica.userCount--;
    if (replica.userCount === 0) {
      followed.delete(name);
      announceChange();
    }
  };
  return [replica, release];
}
