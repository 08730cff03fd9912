// The page's address is all of its navigation: #/SECTION/ID?NAME=VALUE.
import { Atom } from "./atom";

export interface Route {
  section: string;
  id: string;
  query: URLSearchParams;
  /** The record that is being looked back at. */
  at: number | undefined;
}

type Query = Record<string, string | number | undefined>;

const SECTIONS: Record<string, string> = {
  session: "sessions",
  board: "boards",
  workflow: "workflows",
  connection: "connections",
};

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function current(): Route {
  const [path = "", search] = location.hash.slice(1).split("?");
  const [, section, id = ""] = path.split("/");
  const query = new URLSearchParams(search);
  const at = Number(query.get("at"));
  return {
    section: section || "inbox",
    id: decoded(id),
    query,
    at: Number.isSafeInteger(at) && at > 0 ? at : undefined,
  };
}

export const route = new Atom(current());
addEventListener("hashchange", () => route.set(current()));

export function href(section: string, id = "", query: Query = {}): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  const search = new URLSearchParams(given).toString();
  return `#/${section}${id && `/${encodeURIComponent(id)}`}${search && `?${search}`}`;
}

/** This page, with some of its query changed. */
export function here(changes: Query): string {
  const { section, id, query } = route.value;
  return href(section, id, { ...Object.fromEntries(query), ...changes });
}

/** Absent for a kind of stream that has no page. */
export function hrefOfStream(stream: string, query: Query = {}): string | undefined {
  const section = SECTIONS[stream.slice(0, stream.indexOf("/"))];
  return section && href(section, idOf(stream), query);
}

export function idOf(stream: string): string {
  return stream.slice(stream.indexOf("/") + 1);
}

export function go(address: string): void {
  location.hash = address;
}

/** With no entry in the browser's history. */
export function replace(address: string): void {
  history.replaceState(null, "", address);
  route.set(current());
}
