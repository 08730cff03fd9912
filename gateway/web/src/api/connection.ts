// Keeps one streaming call open while the tab is visible.
//
// A browser has six connections to a host for all its tabs, and commands need one of them. So a tab makes one call for
// all the listings and streams that it shows, and makes none while it is hidden.
import { RETRY_EVERY_MS, asRefusal, isAway, pause, stream, token, type Refusal } from "./client";
import { listingsVersion, wantedListings, type Listing } from "./listings";
import { streamsVersion, wantedStreams, type Followed } from "./streams";
import type * as v1 from "./v1";

/** What one call asks for. */
interface Wanted {
  listings: Listing[];
  streams: Followed[];
}

async function* responsesTo(wanted: Wanted, signal: AbortSignal): AsyncGenerator<v1.WatchListingsResponse> {
  const subscriptions = wanted.streams.map((replica) => replica.start());
  if (wanted.listings.length === 0) {
    // `WatchListings` needs a listing, and even the inbox may have been refused.
    for await (const piece of stream("StreamService/Subscribe", { subscriptions }, signal)) {
      yield { streams: piece };
    }
    return;
  }
  const request = Object.fromEntries(wanted.listings.map((listing) => [listing.name, listing.request]));
  if (subscriptions.length > 0) {
    request.streams = { subscriptions };
  }
  yield* stream("StreamService/WatchListings", request, signal);
}

async function watch(wanted: Wanted, signal: AbortSignal): Promise<void> {
  const replicas = new Map(wanted.streams.map((replica) => [replica.name, replica]));
  for await (const response of responsesTo(wanted, signal)) {
    if (signal.aborted) {
      return;
    }
    if (response.streams) {
      replicas.get(response.streams.stream)?.take(response.streams);
    }
    for (const listing of wanted.listings) {
      listing.take(response);
    }
  }
}

/** Reads a listing or a stream by itself, and gives it up if it is refused. Returns whether it could be read. */
async function check(part: Listing | Followed, signal: AbortSignal): Promise<boolean> {
  try {
    await part.readAlone(signal);
    return true;
  } catch (error) {
    const refusal = asRefusal(error);
    if (!refusal.isTransient && !signal.aborted) {
      part.giveUp(refusal);
    }
    return false;
  }
}

/** One refusal ends the whole call. This finds what was refused, so that the next call goes on without it. */
async function giveUpRefused({ listings, streams }: Wanted, refusal: Refusal, signal: AbortSignal): Promise<void> {
  if (refusal.reason === "token_invalid") {
    return;
  }
  if (refusal.reason.startsWith("cursor_")) {
    // The log was restored or replaced, so nothing on the page can be trusted.
    location.reload();
    return;
  }
  const areReadable = await Promise.all(listings.map((listing) => check(listing, signal)));
  if (signal.aborted) {
    return;
  }
  if (streams.length === 1 && areReadable.every(Boolean)) {
    // Nothing else can be the cause, and a short read might not meet the same fault.
    streams[0]!.giveUp(refusal);
    return;
  }
  await Promise.all(streams.map((replica) => check(replica, signal)));
}

async function keepCalling(signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    const wanted = { listings: wantedListings(), streams: wantedStreams() };
    if (wanted.listings.length === 0 && wanted.streams.length === 0) {
      return;
    }
    try {
      await watch(wanted, signal);
    } catch (error) {
      if (signal.aborted) {
        return;
      }
      const refusal = asRefusal(error);
      if (refusal.isTransient) {
        isAway.set(true);
      } else {
        await giveUpRefused(wanted, refusal, signal);
      }
    }
    await pause(RETRY_EVERY_MS);
  }
}

/** From now on the call is made again whenever what it should ask for has changed. */
export function keepConnected(): void {
  let controller: AbortController | undefined;
  let timer: number | undefined;
  const start = () => {
    if (token.value && !document.hidden) {
      controller = new AbortController();
      void keepCalling(controller.signal);
    }
  };
  const restart = () => {
    controller?.abort();
    // The delay gathers all the changes of one redraw into one call.
    clearTimeout(timer);
    timer = setTimeout(start);
  };
  document.addEventListener("visibilitychange", restart);
  token.listen(restart);
  listingsVersion.listen(restart);
  streamsVersion.listen(restart);
}
