// The page that lists and searches sessions, beside the one that is open.
import { MessagesSquare, SquarePen } from "lucide";
import { useState } from "preact/hooks";

import { read, send } from "../api/client";
import { useLoad } from "../api/hooks";
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";
import { go, href, type Route } from "../route";
import { Ago, Empty, IconButton, Pending, useAction } from "../ui/basics";
import { Session, titleOf } from "./session";

const PAGE_SIZE = 100;
const MAX_SESSIONS = 1000;
const SOURCES = {
  "": "Conversations",
  chat: "Chats",
  agent: "Agents on tasks",
  task: "Output of runs",
  subagent: "Subagents",
};

function ActivityDot({ summary }: { summary: v1.SessionSummary }) {
  if (summary.open_prompt_count > 0) {
    return <span class="dot warn" role="img" aria-label="Waits for you" />;
  }
  if (summary.turn?.status === "running") {
    return <span class="dot busy" role="img" aria-label="Running" />;
  }
  return null;
}

function Entry({
  summary,
  currentId,
  hit,
}: {
  summary: v1.SessionSummary | null;
  currentId: string;
  hit?: v1.SearchHit;
}) {
  const session = summary?.session;
  if (!session) {
    return null;
  }
  return (
    <li>
      <a href={href("sessions", session.id, { message: hit?.message_id })} aria-current={session.id === currentId}>
        <span class="row">
          <b class="grow clip">{titleOf(session)}</b>
          <ActivityDot summary={summary} />
        </span>
        {hit && <span class="snippet">{hit.snippet}</span>}
        <small class="clip">
          {[session.source, session.profile].filter(Boolean).join(" · ")} · <Ago time={summary.totals?.last_active} />
        </small>
      </a>
    </li>
  );
}

function SearchResults({ query, currentId }: { query: string; currentId: string }) {
  const load = (signal: AbortSignal) =>
    read("SearchService/Discover", { query, limit: PAGE_SIZE, detail: "snippet", each_session: true }, signal);
  const { data, error } = useLoad("search", load, [query]);
  return (
    <ul class="entries">
      {data?.hits.map((hit) => <Entry summary={hit.summary} currentId={currentId} hit={hit} />) ?? (
        <Pending error={error} />
      )}
      {data?.hits.length === 0 && <p class="muted spaced">No session has these words.</p>}
    </ul>
  );
}

function SessionList({ source, currentId }: { source: string; currentId: string }) {
  const [page_size, setSize] = useState(PAGE_SIZE);
  // Each run of a task has a session for its output, and these would drown the rest.
  const except_source = source ? "" : "task";
  const { data, error } = useListing("sessions", { source, except_source, page_size });
  const sessions = data?.sessions;
  return (
    <ul class="entries">
      {sessions?.map((summary) => <Entry key={summary.session?.id} summary={summary} currentId={currentId} />) ?? (
        <Pending error={error} />
      )}
      {sessions?.length === 0 && !data?.next_page_token && <p class="muted spaced">None yet.</p>}
      {data?.next_page_token && page_size < MAX_SESSIONS && (
        <button class="plain" onClick={() => setSize(page_size + PAGE_SIZE)}>
          Show more
        </button>
      )}
    </ul>
  );
}

export function SessionsPage(place: Route) {
  const [query, setQuery] = useState("");
  const [source, setSource] = useState("");
  const [act] = useAction();
  const startChat = () =>
    act(async () => {
      const { session } = await send("SessionService/CreateSession", { source: "chat" });
      go(href("sessions", session?.id));
    });
  return (
    <div class={`split ${place.id ? "has-detail" : ""}`}>
      <div class="master">
        <header class="bar">
          <h1 class="grow">Sessions</h1>
          <IconButton icon={SquarePen} label="New chat" onClick={startChat} />
        </header>
        <div class="filters stack tight">
          <input
            type="search"
            aria-label="Search"
            placeholder="Search every message"
            onInput={(event) => setQuery(event.currentTarget.value.trim())}
          />
          <select aria-label="Source" hidden={!!query} onChange={(event) => setSource(event.currentTarget.value)}>
            {Object.entries(SOURCES).map(([value, label]) => (
              <option value={value}>{label}</option>
            ))}
          </select>
        </div>
        {query ? (
          <SearchResults query={query} currentId={place.id} />
        ) : (
          <SessionList key={source} source={source} currentId={place.id} />
        )}
      </div>
      <div class="detail">
        {place.id ? (
          <Session key={place.id} {...place} />
        ) : (
          <Empty icon={MessagesSquare} title="Every conversation, live or past">
            Pick a session to follow it, or to go back through it.
            <button class="primary" onClick={startChat}>
              New chat
            </button>
          </Empty>
        )}
      </div>
    </div>
  );
}
