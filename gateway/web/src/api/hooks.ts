// The hooks with which components read from the gateway and follow its streams.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { useRedraw } from "../atom";
import {
  RETRY_EVERY_MS,
  asRefusal,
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

const LEAST_GAP_MS = 100;

export interface Loaded<T> {
  data?: T;
  error?: Refusal;
}

async function outcomeOf<T>(loading: Promise<T>): Promise<Loaded<T>> {
  try {
    return { data: await loading };
  } catch (error) {
    return { error: asRefusal(error) };
  }
}

/**
 * Runs one load at a time, always with the latest `load`. Another `key` starts from nothing, and without one nothing
 * is loaded. When a value in `reloadOn` changes it loads again, and meanwhile keeps what it has.
 */
export function useLoad<T>(
  key: string | undefined,
  load: (signal: AbortSignal) => Promise<T>,
  reloadOn: unknown[] = [],
): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T> & { key?: string }>({});
  const latest = useRef({ load, reload: () => {} });
  latest.current.load = load;
  useLayoutEffect(() => latest.current.reload(), reloadOn);
  useLayoutEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let isWanted = false;
    let isLoading = false;
    const run = async () => {
      isLoading = true;
      while (isWanted && !signal.aborted) {
        isWanted = false;
        const outcome = await outcomeOf(latest.current.load(signal));
        if (outcome.error?.isTransient) {
          isWanted = true;
          await pause(RETRY_EVERY_MS);
        } else if (!signal.aborted) {
          setLoaded({ ...outcome, key });
        }
        await pause(LEAST_GAP_MS);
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
    return () => controller.abort();
  }, [key]);
  return loaded.key === key ? loaded : {};
}

export function useRead<M extends Method>(method: M, request: Request<M>, reloadOn?: unknown[]): Loaded<Answer<M>> {
  const key = method + JSON.stringify(request);
  return useLoad(key, (signal) => read(method, request, signal), reloadOn);
}

/** The stream as it now is. `onRecord` hears each record once its command is whole. */
export function useFollowed(
  name: string | undefined,
  onRecord?: (record: v1.Record) => void,
  afterSeq?: number,
): Followed | undefined {
  const [followed, setFollowed] = useState<Followed>();
  const redraw = useRedraw();
  const latest = useRef(onRecord);
  latest.current = onRecord;
  useEffect(() => {
    if (!name) {
      return;
    }
    const [replica, release] = follow(name, afterSeq);
    const listener = (record: v1.Record) => latest.current?.(record);
    const stopRedrawing = replica.version.listen(redraw);
    replica.listeners.add(listener);
    setFollowed(replica);
    return () => {
      replica.listeners.delete(listener);
      stopRedrawing();
      release();
    };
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
  const { data, error } = useLoad(at ? name : undefined, load, [at]);
  return { seq: 0, ...data, error };
}

/** A stream's rows: live, or as they were at a record. `head` is its last record either way. */
export function useRows(name: string, at?: number): State & { head: number } {
  const live = useFollowed(name);
  const past = usePast(name, at);
  // The rows of a stream that was given up would look live, so its error takes their place.
  const isCurrent = live?.isReady && !live.error;
  const now = { rows: isCurrent ? live.rows : undefined, seq: live?.seq ?? 0, error: live?.error };
  const shown = past.rows || past.error ? past : now;
  return { ...shown, head: now.seq };
}

/** The values of one type, such as every `todo`. */
export function all<Key extends keyof v1.Row>(rows: Rows | undefined, key: Key): NonNullable<v1.Row[Key]>[] {
  return [...(rows?.values() ?? [])].flatMap((row) => (row[key] ? [row[key]] : []));
}
