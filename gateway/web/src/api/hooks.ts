import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { useRedraw } from "../atom";
import {
  RETRY_EVERY_MS,
  asRefusal,
  commandCount,
  pause,
  read,
  stream,
  type Answer,
  type Method,
  type Refusal,
  type Request,
} from "./client";
import { applyPage, type Rows } from "./replica";
import { follow, type Followed } from "./streams";
import type * as v1 from "./v1";

/** How often a listing is read. Listings are no streams, so they have no frames. */
export const LISTING_MS = 1500;
const LEAST_GAP_MS = 100;

export interface Loaded<T> {
  data?: T;
  error?: Refusal;
}

interface Reloading {
  /** It is loaded again when this changes, and meanwhile keeps what it has. */
  version?: unknown;
  everyMs?: number;
}

/** Loads one at a time, always with the latest `load`. Another `key` starts from nothing, and none loads nothing. */
export function useLoad<T>(
  key: string | undefined,
  load: (signal: AbortSignal) => Promise<T>,
  { version, everyMs }: Reloading = {},
): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T> & { key?: string }>({});
  const latest = useRef({ load, reload: () => {} });
  latest.current.load = load;
  useLayoutEffect(() => latest.current.reload(), [version]);
  useLayoutEffect(() => {
    const life = new AbortController();
    let [isWanted, isLoading] = [false, false];
    const run = async () => {
      for (isLoading = true; isWanted && !life.signal.aborted; await pause(LEAST_GAP_MS)) {
        isWanted = false;
        const outcome: Loaded<T> = await latest.current.load(life.signal).then(
          (data) => ({ data }),
          (error) => ({ error: asRefusal(error) }),
        );
        if (outcome.error?.isTransient) {
          isWanted = true;
          await pause(RETRY_EVERY_MS);
        } else if (!life.signal.aborted) {
          setLoaded({ ...outcome, key });
        }
      }
      isLoading = false;
    };
    const reload = () => {
      isWanted = key !== undefined;
      if (!isLoading) {
        void run();
      }
    };
    latest.current.reload = reload;
    reload();
    const timer = everyMs && setInterval(() => document.hidden || isLoading || reload(), everyMs);
    const forget = commandCount.listen(() => everyMs && reload());
    return () => {
      life.abort();
      clearInterval(timer);
      forget();
    };
  }, [key, everyMs]);
  return loaded.key === key ? loaded : {};
}

export function useRead<M extends Method>(
  method: M,
  request: Request<M> | undefined,
  reloading?: Reloading,
): Loaded<Answer<M>> {
  return useLoad(request && method + JSON.stringify(request), (signal) => read(method, request!, signal), reloading);
}

/** The stream as it now is. `onRecord` hears each record once its command is whole. */
export function useFollowed(
  name: string | undefined,
  onRecord?: (record: v1.Record) => void,
  afterSeq?: number,
): Followed | undefined {
  const [followed, setFollowed] = useState<Followed>();
  const [redraw, latest] = [useRedraw(), useRef(onRecord)];
  latest.current = onRecord;
  useEffect(() => {
    if (name) {
      const [own, release] = follow(name, afterSeq);
      const listener = (record: v1.Record) => latest.current?.(record);
      const forget = own.version.listen(redraw);
      own.listeners.add(listener);
      setFollowed(own);
      return () => {
        own.listeners.delete(listener);
        forget();
        release();
      };
    }
  }, [name]);
  return followed?.name === name ? followed : undefined;
}

export interface State {
  rows?: Rows;
  /** The record that the rows reflect. */
  seq: number;
  error?: Refusal;
}

export function usePast(name: string, at: number | undefined): State {
  const load = async (signal: AbortSignal) => {
    const rows: Rows = new Map();
    for await (const { snapshot } of stream("StreamService/Get", { stream: name, at_seq: at }, signal)) {
      applyPage(rows, snapshot!);
    }
    return { rows, seq: at ?? 0 };
  };
  const { data, error } = useLoad(at ? name : undefined, load, { version: at });
  return { seq: 0, ...data, error };
}

/** A stream's rows: live, or as they were at a record. `head` is its last record either way. */
export function useRows(name: string, at?: number): State & { head: number } {
  const [live, past] = [useFollowed(name), usePast(name, at)];
  const now = { rows: live?.isReady ? live.rows : undefined, seq: live?.seq ?? 0, error: live?.error };
  return { ...(past.rows || past.error ? past : now), head: now.seq };
}

/** The values of one type, such as every `todo`. */
export function all<Key extends keyof v1.Row>(rows: Rows | undefined, key: Key): NonNullable<v1.Row[Key]>[] {
  return [...(rows?.values() ?? [])].flatMap((row) => (row[key] ? [row[key]] : []));
}
