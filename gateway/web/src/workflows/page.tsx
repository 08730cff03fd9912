// The page that lists workflow runs and launches one from the library.
import { Play, Workflow } from "lucide";
import { useState } from "preact/hooks";

import { send } from "../api/client";
import { useRead } from "../api/hooks";
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";
import { go, href, type Route } from "../route";
import { Ago, Dialog, Empty, Form, Icon, Pending, Status, WithCode, useAction } from "../ui/basics";
import { sentence } from "../ui/format";
import { Progress } from "./graph";
import { Run } from "./run";

const PAGE_SIZE = 50;
const MAX_RUNS = 1000;

function Launch({ onClose }: { onClose: () => void }) {
  const [act, isBusy] = useAction();
  const [chosen, choose] = useState("");
  const { data, error } = useRead("LibraryService/ListGraphs", {});
  const graph = data?.graphs.find(({ name }) => name === chosen) ?? data?.graphs[0];
  const launch = (values: Record<string, string>) =>
    act(async () => {
      const bindings = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
      const spec = { library_name: graph?.name, bindings };
      const { workflow } = await send("WorkflowService/RunWorkflow", { spec });
      go(href("workflows", workflow?.id));
    });
  const field = ({ name, description, default_value, choices }: v1.Parameter) => (
    <label key={graph?.name + name}>
      {description || sentence(name)}
      {choices.length ? (
        <select name={name}>
          {choices.map((choice) => (
            <option selected={choice === default_value}>{choice}</option>
          ))}
        </select>
      ) : (
        <input name={name} placeholder={default_value} required={default_value === undefined} />
      )}
    </label>
  );
  return (
    <Dialog title="Run a workflow" onClose={onClose}>
      {graph ? (
        <Form onSubmit={launch}>
          <label>
            From the library
            <select onChange={(event) => choose(event.currentTarget.value)}>
              {data?.graphs.map(({ name }) => (
                <option>{name}</option>
              ))}
            </select>
          </label>
          <p class="muted">{graph.description}</p>
          {graph.parameters.map(field)}
          <button class="primary" disabled={isBusy}>
            Run
          </button>
        </Form>
      ) : (
        <Pending error={error} />
      )}
    </Dialog>
  );
}

function Entry({ workflow, counts }: v1.WorkflowSummary) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  if (!workflow) {
    return null;
  }
  return (
    <li>
      <a class="row" href={href("workflows", workflow.id)}>
        <div class="grow">
          <b class="clip">{workflow.name || workflow.id}</b>
          <small class="clip">
            {workflow.id} · <Ago time={workflow.created_at} />
          </small>
        </div>
        <Progress counts={counts} total={total} />
        <Status of={workflow.status} />
      </a>
    </li>
  );
}

function Runs() {
  const [page_size, setSize] = useState(PAGE_SIZE);
  const [isLaunching, setLaunching] = useState(false);
  const { data, error } = useListing("workflows", { page_size });
  return (
    <>
      <header class="bar">
        <h1 class="grow">Workflows</h1>
        <button class="primary" onClick={() => setLaunching(true)}>
          <Icon of={Play} /> Run a workflow
        </button>
      </header>
      <div class="scroll">
        <div class="narrow stack">
          {!data && <Pending error={error} />}
          {data && data.workflows.length > 0 && (
            <ul class="card entries runs">
              {data.workflows.map((summary) => (
                <Entry key={summary.workflow?.id} {...summary} />
              ))}
            </ul>
          )}
          {data?.workflows.length === 0 && (
            <Empty icon={Workflow} title="No workflow has run yet">
              <WithCode text="A workflow is a graph of agents, fan-outs and gates. Run one from the library, or your own with `runstead workflow run FILE`." />
            </Empty>
          )}
          {data?.next_page_token && page_size < MAX_RUNS && (
            <button onClick={() => setSize(page_size + PAGE_SIZE)}>Show more</button>
          )}
        </div>
      </div>
      {isLaunching && <Launch onClose={() => setLaunching(false)} />}
    </>
  );
}

export function WorkflowsPage(place: Route) {
  return place.id ? <Run key={place.id} {...place} /> : <Runs />;
}
