// Calls the gateway's JSON API with the token that this browser signed in with.
import { Atom } from "../atom";
import type * as v1 from "./v1";

export type Method = keyof v1.Methods;
/** Every field is optional at every depth, since the gateway gives a missing field its default. */
type DeepPartial<T> = T extends (infer Item)[]
  ? DeepPartial<Item>[]
  : T extends object
    ? { [Key in keyof T]?: DeepPartial<T[Key]> }
    : T;
export type Request<M extends Method> = DeepPartial<v1.Methods[M][0]>;
export type Answer<M extends Method> = v1.Methods[M][1];

const TOKEN_KEY = "runstead.token";
const RETRY_FOR_MS = 15_000;
export const RETRY_EVERY_MS = 500;

export const token = new Atom(localStorage.getItem(TOKEN_KEY) ?? "");
token.listen(() => {
  if (token.value) {
    localStorage.setItem(TOKEN_KEY, token.value);
  } else {
    localStorage.removeItem(TOKEN_KEY);
  }
});
export const signInProblem = new Atom("");
/** Whether the gateway cannot be reached at the moment. */
export const isAway = new Atom(false);

export class Refusal extends Error {
  constructor(
    readonly reason: v1.Reason,
    message: string,
  ) {
    super(message);
  }

  get isTransient(): boolean {
    return this.reason === "unavailable" || this.reason === "overloaded";
  }
}

export function asRefusal(error: unknown): Refusal {
  return error instanceof Refusal ? error : new Refusal("unavailable", "The gateway cannot be reached.");
}

export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

function refused({ error }: { error: v1.Error }): Refusal {
  if (error.reason === "token_invalid") {
    signInProblem.set(error.message);
    token.set("");
  }
  return new Refusal(error.reason, error.message);
}

export async function post(path: string, body: string, signal?: AbortSignal, headers = {}): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(path, {
      method: "POST",
      body,
      signal,
      headers: { authorization: `Bearer ${token.value}`, ...headers },
    });
  } catch (error) {
    if (!signal?.aborted) {
      isAway.set(true);
    }
    throw error;
  }
  // A proxy answers so for a gateway that is down.
  isAway.set(response.status === 502 || response.status === 503);
  if (!response.ok) {
    throw refused((await response.json()) as { error: v1.Error });
  }
  return response;
}

export async function read<M extends Method>(method: M, request: Request<M>, signal?: AbortSignal): Promise<Answer<M>> {
  const response = await post(`v1/${method}`, JSON.stringify(request), signal);
  return (await response.json()) as Answer<M>;
}

/** A command has an id, so sending it again across a restart of the gateway is safe. */
export async function send<M extends Method>(method: M, request: Request<M>): Promise<Answer<M>> {
  const options = { command_id: crypto.getRandomValues(new BigUint64Array(2)).join("-") };
  const startedMs = Date.now();
  while (true) {
    try {
      return await read(method, { ...request, options });
    } catch (error) {
      const refusal = asRefusal(error);
      if (!refusal.isTransient || Date.now() - startedMs > RETRY_FOR_MS) {
        throw refusal;
      }
    }
    await pause(RETRY_EVERY_MS);
  }
}

/**
 * Yields the responses of a streaming call, and throws if the stream is cut off. The browser's `EventSource` can send
 * neither a body nor a token, so the events are parsed here.
 */
export async function* stream<M extends Method>(
  method: M,
  request: Request<M>,
  signal?: AbortSignal,
): AsyncGenerator<Answer<M>> {
  const response = await post(`v1/${method}`, JSON.stringify(request), signal);
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    unread += piece.value;
    if (!piece.value.includes("\n")) {
      // No event ends in this piece, and searching a long one again for each piece would be slow.
      continue;
    }
    const events = unread.split("\n\n");
    unread = events.pop() ?? "";
    for (const event of events) {
      const lines = event.split("\n");
      const data = lines.find((line) => line.startsWith("data: "))?.slice("data: ".length);
      if (lines.includes("event: end")) {
        return;
      } else if (data && lines.includes("event: error")) {
        throw refused(JSON.parse(data) as { error: v1.Error });
      } else if (data) {
        yield JSON.parse(data) as Answer<M>;
      }
    }
  }
  throw asRefusal(undefined);
}
