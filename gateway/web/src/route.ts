// Reads and builds the page's address, which holds all of its navigation as #/SECTION/ID?NAME=VALUE.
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
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value) {
      search.set(name, String(value));
    }
  }
  let address = `#/${section}`;
  if (id) {
    address += `/${encodeURIComponent(id)}`;
  }
  if (search.size > 0) {
    address += `?${search.toString()}`;
  }
  return address;
}

/** This page, with some of its query changed. */
export function here(changes: Query): string {
  const { section, id, query } = route.value;
  return href(section, id, { ...Object.fromEntries(query), ...changes });
}

/** The address of a stream's page. Some kinds of stream have none. */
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

/** Goes to the address without adding an entry to the browser's history. */
export function replace(address: string): void {
  history.replaceState(null, "", address);
  route.set(current());
}
