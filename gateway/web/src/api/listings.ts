// Follows the inbox and the other listings that a tab shows, all with one `WatchListings` call.
import { useLayoutEffect } from "preact/hooks";

import { Atom, useAtom } from "../atom";
import { asRefusal, read, stream, token, type Answer, type Refusal, type Request } from "./client";
import { keepOpen } from "./connection";
import type { Loaded } from "./hooks";

/** The call that reads each listing by itself. */
const METHODS = {
  inbox: "InboxService/ListInbox",
  sessions: "SessionService/ListSessions",
  boards: "BoardService/ListBoards",
  workflows: "WorkflowService/ListWorkflows",
} as const;

type Name = keyof typeof METHODS;
type MethodOf<N extends Name> = (typeof METHODS)[N];

class Listing {
  readonly latest = new Atom<Loaded<unknown>>({});
  request = {};
  userCount = 0;

  constructor(readonly name: Name) {}
}

const listings: Record<Name, Listing> = {
  inbox: new Listing("inbox"),
  sessions: new Listing("sessions"),
  boards: new Listing("boards"),
  workflows: new Listing("workflows"),
};

function watched(): Listing[] {
  return Object.values(listings).filter((listing) => listing.userCount > 0 && !listing.latest.value.error);
}

async function watch(signal: AbortSignal): Promise<void> {
  const asked = watched();
  const request = Object.fromEntries(asked.map((listing) => [listing.name, listing.request]));
  for await (const response of stream("StreamService/WatchListings", request, signal)) {
    if (signal.aborted) {
      return;
    }
    for (const listing of asked) {
      const page = response[listing.name];
      if (page) {
        listing.latest.set({ data: page });
      }
    }
  }
}

/** One listing's refusal ends the whole call, so each is read alone to find which it was. */
async function markRefused(refusal: Refusal): Promise<void> {
  if (refusal.reason === "token_invalid") {
    return;
  }
  for (const listing of watched()) {
    try {
      await read(METHODS[listing.name], listing.request);
    } catch (error) {
      const ownRefusal = asRefusal(error);
      if (!ownRefusal.isTransient) {
        listing.latest.set({ error: ownRefusal });
      }
    }
  }
}

const restart = keepOpen({ isWanted: () => watched().length > 0, run: watch, onRefusal: markRefused });

// Another token may see other things.
token.listen(() => {
  for (const listing of Object.values(listings)) {
    listing.latest.set({});
  }
});

/**
 * The latest page of a listing, or nothing without a request. The old page stays while a changed request is answered.
 * The call has room for one request for each listing, so components that are shown together must ask for the same.
 */
export function useListing<N extends Name>(
  name: N,
  request: Request<MethodOf<N>> | undefined,
): Loaded<Answer<MethodOf<N>>> {
  const listing = listings[name];
  const latest = useAtom(listing.latest);
  const isWanted = request !== undefined;
  useLayoutEffect(() => {
    if (!isWanted) {
      return;
    }
    listing.userCount++;
    return () => {
      listing.userCount--;
      if (listing.userCount === 0) {
        listing.request = {};
        listing.latest.set({});
        restart();
      }
    };
  }, [listing, isWanted]);
  useLayoutEffect(() => {
    if (!request) {
      return;
    }
    const isShared = listing.userCount > 1 && JSON.stringify(request) === JSON.stringify(listing.request);
    if (!isShared) {
      listing.request = request;
      restart();
    }
  }, [listing, JSON.stringify(request)]);
  return isWanted ? (latest as Loaded<Answer<MethodOf<N>>>) : {};
}
