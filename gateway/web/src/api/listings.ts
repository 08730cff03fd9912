// The inbox and the other listings that a tab shows, which its one streaming call keeps current.
import { useLayoutEffect } from "preact/hooks";

import { Atom, useAtom } from "../atom";
import { read, token, type Answer, type Refusal, type Request } from "./client";
import type { Loaded } from "./hooks";
import type * as v1 from "./v1";

/** The call that reads each listing by itself. */
const METHODS = {
  inbox: "InboxService/ListInbox",
  sessions: "SessionService/ListSessions",
  boards: "BoardService/ListBoards",
  workflows: "WorkflowService/ListWorkflows",
  tasks: "TaskService/ListTasks",
  workers: "WorkerService/ListWorkers",
  servers: "ToolService/ListServers",
  catalog: "ToolService/ListCatalog",
} as const;

type Name = keyof typeof METHODS;
type MethodOf<N extends Name> = (typeof METHODS)[N];

interface Listed<T> extends Loaded<T> {
  /** Whether the page answers an earlier request than the present one. */
  isOutdated?: boolean;
}

export class Listing {
  readonly latest = new Atom<Listed<unknown>>({});
  request = {};
  userCount = 0;

  constructor(readonly name: Name) {}

  take(response: v1.WatchListingsResponse): void {
    const page = response[this.name];
    if (page) {
      this.latest.set({ data: page });
    }
  }

  readAlone(signal: AbortSignal): Promise<unknown> {
    return read(METHODS[this.name], this.request, signal);
  }

  giveUp(refusal: Refusal): void {
    this.latest.set({ error: refusal });
  }
}

const listings: Record<Name, Listing> = {
  inbox: new Listing("inbox"),
  sessions: new Listing("sessions"),
  boards: new Listing("boards"),
  workflows: new Listing("workflows"),
  tasks: new Listing("tasks"),
  workers: new Listing("workers"),
  servers: new Listing("servers"),
  catalog: new Listing("catalog"),
};

/** Rises when a listing is wanted, is asked for differently, or is no longer wanted. */
export const listingsVersion = new Atom(0);

function announceChange(): void {
  listingsVersion.set(listingsVersion.value + 1);
}

export function wantedListings(): Listing[] {
  return Object.values(listings).filter((listing) => listing.userCount > 0 && !listing.latest.value.error);
}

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
): Listed<Answer<MethodOf<N>>> {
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
        announceChange();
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
      // A refusal is dropped, since it was of the earlier request.
      listing.latest.set({ data: listing.latest.value.data, isOutdated: true });
      announceChange();
    }
  }, [listing, JSON.stringify(request)]);
  return isWanted ? (latest as Listed<Answer<MethodOf<N>>>) : {};
}

/** A value that changes when a worker comes, goes, or takes or ends some work. No record tells of the first two. */
export function useWorkersVersion(): string {
  const workers = useListing("workers", {}).data?.workers;
  return JSON.stringify(workers ?? null);
}
