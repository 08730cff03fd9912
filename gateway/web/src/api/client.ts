// Calls of the gateway's JSON API.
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
token.listen(() => (token.value ? localStorage.setItem(TOKEN_KEY, token.value) : localStorage.removeItem(TOKEN_KEY)));
export const signInProblem = new Atom("");
export const isAway = new Atom(false);
/**
 * Rises after each command of this page's, when the window regains the focus, and when the gateway is back.
 * What the gateway does not push, such as which workers are connected, is read again then.
 */
export const refreshCount = new Atom(0);

function refresh(): void {
  refreshCount.set(refreshCount.value + 1);
}

addEventListener("focus", refresh);
isAway.listen(() => {
  if (!isAway.value) {
    refresh();
  }
});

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
    isAway.set(isAway.value || !signal?.aborted);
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
  return (await (await post(`v1/${method}`, JSON.stringify(request), signal)).json()) as Answer<M>;
}

/** A command has an id, so sending it again across a restart of the gateway is safe. */
export async function send<M extends Method>(method: M, request: Request<M>): Promise<Answer<M>> {
  const options = { command_id: crypto.getRandomValues(new BigUint64Array(2)).join("-") };
  for (const started = Date.now(); ; await pause(RETRY_EVERY_MS)) {
    try {
      const answer = await read(method, { ...request, options });
      refresh();
      return answer;
    } catch (error) {
      if (!asRefusal(error).isTransient || Date.now() - started > RETRY_FOR_MS) {
        throw asRefusal(error);
      }
    }
  }
}

/** The responses of a streaming call. It throws if the stream is cut off. */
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
    const events = piece.value.includes("\n") ? unread.split("\n\n") : [unread];
    unread = events.pop() ?? "";
    for (const lines of events.map((event) => event.split("\n"))) {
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
