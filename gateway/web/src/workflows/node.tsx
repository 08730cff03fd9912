// The side panel that shows one node of a workflow run, with its prompt, output and items.
import { useState } from "preact/hooks";

import { read, send } from "../api/client";
import { useLoad, useRead } from "../api/hooks";
import type * as v1 from "../api/v1";
import { RunOutput } from "../boards/output";
import { Drawer, Fold, Form, Pending, Section, Status, useAction } from "../ui/basics";
import { counted, pretty, sentence, words } from "../ui/format";
import { FanOutProgress } from "./graph";
import { taskBoardOf, useTaskBoardSeq } from "./task-board";

const PAGE_SIZE = 50;

export function NodeOutput({ title, runId, node }: { title: string; runId: string; node: v1.Node }) {
  const { data, error } = useRead("WorkflowService/GetNodeOutput", { workflow_id: runId, node_id: node.id }, [
    node.finished_at,
  ]);
  if (data?.output_json === "") {
    return null;
  }
  return <Section title={title}>{data ? <pre>{pretty(data.output_json)}</pre> : <Pending error={error} />}</Section>;
}

/** The prompt of an attempt, and what it printed. */
function Attempt({ workflow, taskId, isRunning }: { workflow: v1.Workflow; taskId: string; isRunning: boolean }) {
  const request = { board: taskBoardOf(workflow), task_id: taskId };
  const load = async (signal: AbortSignal) => {
    const { body, lease } = await read("TaskService/GetTask", request, signal);
    if (lease?.run) {
      return { body, run: lease.run };
    }
    const { runs } = await read("TaskService/ListRuns", { ...request, page_size: 1 }, signal);
    return { body, run: runs[0] };
  };
  const boardSeq = useTaskBoardSeq(workflow);
  const { data } = useLoad(taskId, load, [isRunning, boardSeq]);
  if (!data) {
    return null;
  }
  return (
    <>
      <Section title="Prompt">
        <pre>{data.body}</pre>
      </Section>
      <Section title={data.run ? `Printed on ${data.run.worker}` : "It waits for a worker"}>
        {data.run?.session_id && <RunOutput sessionId={data.run.session_id} isRunning={isRunning} />}
      </Section>
    </>
  );
}

function Items({ workflow, node, fanOut }: { workflow: v1.Workflow; node: v1.Node; fanOut: v1.FanOut }) {
  const [tokens, setTokens] = useState<string[]>([]);
  const request = { workflow_id: workflow.id, node_id: node.id, page_size: PAGE_SIZE, page_token: tokens.at(-1) };
  const { data, error } = useRead("WorkflowService/ListItems", request, [JSON.stringify(fanOut)]);
  const entry = (item: v1.Item) => (
    <Fold
      key={item.index}
      kind="boxed"
      summary={
        <>
          <span class="clip grow">{item.item_json.replace(/^"(.*)"$/, "$1")}</span> <Status of={item.status} />
        </>
      }
    >
      {item.error && <p class="note bad">{item.error}</p>}
      {item.output_json && <pre>{pretty(item.output_json)}</pre>}
      {item.task_id && <Attempt workflow={workflow} taskId={item.task_id} isRunning={item.status === "running"} />}
    </Fold>
  );
  return (
    <Section title={`${fanOut.done_count} of ${counted(fanOut.item_count, "item")} done`}>
      <FanOutProgress of={fanOut} />
      {data?.items.map(entry) ?? <Pending error={error} />}
      <div class="row">
        {tokens.length > 0 && (
          <button data-repeats onClick={() => setTokens(tokens.slice(0, -1))}>
            Earlier items
          </button>
        )}
        {data?.next_page_token && (
          <button data-repeats onClick={() => setTokens([...tokens, data.next_page_token])}>
            Later items
          </button>
        )}
      </div>
    </Section>
  );
}

/** The node may be done all the same, and these items may be on any page of its list. */
function FailedItems({ names, fanOut }: { names: string[]; fanOut: v1.FanOut }) {
  const unnamedCount = fanOut.failed_count + fanOut.partial_count - names.length;
  return (
    <Section title="Failed or partial items">
      <ul class="note warn">
        {names.map((name) => (
          <li>Item {name}</li>
        ))}
        {unnamedCount > 0 && <li>And {unnamedCount} more</li>}
      </ul>
    </Section>
  );
}

export function NodeDrawer({
  workflow,
  node,
  isPast,
  onClose,
}: {
  workflow: v1.Workflow;
  node: v1.Node;
  isPast: boolean;
  onClose: () => void;
}) {
  const [act] = useAction();
  const request = { workflow_id: workflow.id, node_id: node.id };
  const isRunning = node.status === "running";
  const steer = ({ text }: Record<string, string>, form: HTMLFormElement) =>
    act(async () => {
      await send("WorkflowService/SteerNode", { ...request, text });
      form.reset();
    });
  const retry = () => {
    if (node.status === "failed" || confirm(`Run ${node.id} again, with all that comes after it?`)) {
      act(() => send("WorkflowService/RetryNode", request));
    }
  };
  const facts: string[] = [node.type];
  if (node.attempt_count > 0) {
    facts.push(counted(node.attempt_count, "attempt"));
  }
  if (node.tokens > 0) {
    facts.push(counted(node.tokens, "token"));
  }
  return (
    <Drawer title={node.id} onClose={onClose}>
      <div class="stack loose">
        <fieldset class="row wrap" disabled={isPast}>
          <Status of={node.status} />
          <small class="grow">{facts.join(" · ")}</small>
          {isRunning && <button onClick={() => act(() => send("WorkflowService/KillNode", request))}>Kill</button>}
          {node.finished_at && <button onClick={retry}>Run again</button>}
        </fieldset>
        {node.error && (
          <p class={`note ${node.status === "failed" ? "bad" : ""}`}>
            {sentence(node.error_class === "unspecified" ? node.error : `${words(node.error_class)}: ${node.error}`)}
          </p>
        )}
        {node.fan_out && node.failed_items.length > 0 && (
          <FailedItems names={node.failed_items} fanOut={node.fan_out} />
        )}
        {node.status === "pending" && node.parent_ids.length > 0 && (
          <p class="muted">It comes after {node.parent_ids.join(", ")}.</p>
        )}
        {node.gate && <p class="text">{node.gate.question}</p>}
        {node.type === "agent" && !node.finished_at && !isPast && (
          <Form layout="row" onSubmit={steer}>
            <input class="grow" name="text" aria-label="Steering" placeholder="Tell it something" required />
            <button>Steer</button>
          </Form>
        )}
        {isPast && (node.fan_out || node.finished_at) && <p class="note">Outputs are as they are now.</p>}
        {node.fan_out ? (
          <Items workflow={workflow} node={node} fanOut={node.fan_out} />
        ) : (
          node.finished_at && <NodeOutput title="Output" runId={workflow.id} node={node} />
        )}
        {node.task_id && !node.fan_out && <Attempt workflow={workflow} taskId={node.task_id} isRunning={isRunning} />}
      </div>
    </Drawer>
  );
}
