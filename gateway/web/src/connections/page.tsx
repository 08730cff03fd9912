// The page that lists the installed servers and the catalog, or shows one connection operation.
import { Plug } from "lucide";
import { useState } from "preact/hooks";

import { send } from "../api/client";
import { useRead, useRows } from "../api/hooks";
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";
import { go, href, type Route } from "../route";
import { Empty, Pending, Section, Status, WithCode, useAction } from "../ui/basics";
import { counted } from "../ui/format";
import { TimeTravel } from "../ui/time-travel";
import { Card } from "./card";

function Operation({ id, at }: Route) {
  const { rows, head, error } = useRows(`connection/${id}`, at);
  const connection = rows?.get("connection")?.connection;
  return (
    <>
      <header class="bar">
        <a class="muted" href={href("connections")}>
          Connections /
        </a>
        <h1 class="clip">{connection?.targets.map((target) => target.name).join(", ") ?? id}</h1>
      </header>
      <div class="scroll">
        <fieldset class="narrow" disabled={!!at}>
          <div class="card">{connection ? <Card connection={connection} /> : <Pending error={error} />}</div>
        </fieldset>
      </div>
      <TimeTravel stream={`connection/${id}`} head={head} />
    </>
  );
}

function Servers() {
  const [act, isBusy] = useAction();
  const [profile, setProfile] = useState("");
  const profiles = useRead("SettingsService/ListProfiles", {}).data?.profiles ?? [];
  const installed = useListing("servers", { profile });
  const catalog = useListing("catalog", {}).data?.entries ?? [];
  // Just after a change of profile the servers are still the other one's, and their buttons would act on this one.
  const isLocked = isBusy || installed.isOutdated;
  const servers = installed.data?.servers ?? [];
  const open = (name: string, action: v1.ConnectionAction) =>
    act(async () => {
      const { connection } = await send("ConnectionService/OpenConnection", { profile, targets: [{ name, action }] });
      go(href("connections", connection?.id));
    });
  const disconnect = (name: string) => {
    if (confirm(`Forget the setup and login of ${name}?`)) {
      act(() => send("ToolService/DisconnectServer", { profile, name }));
    }
  };
  const available = catalog.filter(({ name }) => !servers.some((server) => server.name === name));
  const drawServer = ({ name, status, tool_count, discovery_error }: v1.Server) => (
    <li key={name} class="row wrap">
      <div class="grow">
        <b>{name}</b>
        <small>{discovery_error || counted(tool_count, "tool")}</small>
      </div>
      <Status of={status} />
      {status === "enabled" ? (
        <button onClick={() => act(() => send("ToolService/DisableServer", { profile, name }))}>Disable</button>
      ) : (
        <button onClick={() => open(name, status === "disabled" ? "enable" : "authorize")}>
          {status === "disabled" ? "Enable" : "Log in"}
        </button>
      )}
      <button class="plain" onClick={() => disconnect(name)}>
        Disconnect
      </button>
    </li>
  );
  const drawEntry = ({ name, description }: v1.CatalogEntry) => (
    <li key={name} class="card stack tight">
      <div class="row">
        <b class="grow clip">{name}</b>
        <button aria-label={`Install ${name}`} onClick={() => open(name, "install")}>
          Install
        </button>
      </div>
      <p class="muted">{description}</p>
    </li>
  );
  return (
    <>
      <header class="bar">
        <h1 class="grow">Connections</h1>
        {profiles.length > 1 && (
          <select
            aria-label="Profile"
            value={profile || "default"}
            onChange={(event) => setProfile(event.currentTarget.value)}
          >
            {profiles.map(({ name }) => (
              <option>{name}</option>
            ))}
          </select>
        )}
      </header>
      <div class="scroll">
        <fieldset class="narrow stack loose" disabled={isLocked}>
          {!installed.data && <Pending error={installed.error} />}
          {servers.length > 0 && (
            <Section title="Installed">
              <ul class="card targets">{servers.map(drawServer)}</ul>
            </Section>
          )}
          {installed.data?.servers.length === 0 && (
            <Empty icon={Plug} title="Nothing is connected yet">
              <WithCode text="Install a server once, and every agent of the profile can use its tools. `runstead catalog add FILE` adds your own." />
            </Empty>
          )}
          <Section title="Catalog">
            <ul class="grid">{available.map(drawEntry)}</ul>
          </Section>
        </fieldset>
      </div>
    </>
  );
}

export function ConnectionsPage(place: Route) {
  return place.id ? <Operation key={place.id} {...place} /> : <Servers />;
}
