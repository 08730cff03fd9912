// The page of one workflow run, with its graph, gates, result and timeline.
import { send } from "../api/client";
import { all, useRead, useRows } from "../api/hooks";
import { useWorkersVersion } from "../api/listings";
import type * as v1 from "../api/v1";
import { useAtom } from "../atom";
import { GateForm } from "../inbox/holds";
import { sendAnswer } from "../inbox/items";
import { go, here, href, type Route } from "../route";
import { Pending, Section, Status, WithCode, clock, tone, useAction } from "../ui/basics";
import { counted, ms, sentence, span } from "../ui/format";
import { TimeTravel, useEvent } from "../ui/time-travel";
import { RunEnding } from "./ending";
import { GraphView } from "./graph";
import { NodeDrawer, NodeOutput } from "./node";
import { useTaskBoardSeq } from "./task-board";

function Timeline({
  workflow,
  nodes,
  pastMs,
}: {
  workflow: v1.Workflow;
  nodes: v1.Node[];
  pastMs: number | undefined;
}) {
  const now = useAtom(clock);
  const start = ms(workflow.created_at);
  const latest = nodes.reduce((most, node) => Math.max(most, ms(node.started_at), ms(node.finished_at)), start + 1);
  const end = workflow.finished_at ? latest : Math.max(pastMs ?? now, latest);
  const share = (lengthMs: number) => `${(100 * lengthMs) / (end - start)}%`;
  const row = ({ id, status, started_at, finished_at }: v1.Node) => {
    const from = ms(started_at ?? finished_at);
    const to = ms(finished_at) || end;
    return (
      <li key={id}>
        <a class="clip" href={here({ node: id })}>
          {id}
        </a>
        <span class="track">
          {from > 0 && (
            <span class={tone(status)} title={status} style={{ left: share(from - start), width: share(to - from) }} />
          )}
        </span>
        <small>{started_at ? span(to - from) : status}</small>
      </li>
    );
  };
  return <ol class="card timeline">{nodes.map(row)}</ol>;
}

function Controls({ workflow, isPast }: { workflow: v1.Workflow; isPast: boolean }) {
  const [act] = useAction();
  const request = { workflow_id: workflow.id };
  const isLive = workflow.status === "running" || workflow.status === "held";
  const item = { stream: `workflow/${workflow.id}`, id: workflow.id };
  const dismiss = () => act(() => sendAnswer(item, { words: ["dismiss"] }));
  const stopOrResume = () => {
    if (isLive) {
      act(() => send("WorkflowService/StopWorkflow", request));
    } else if (workflow.in_inbox) {
      act(() => sendAnswer(item, { words: ["resume"] }));
    } else {
      act(() => send("WorkflowService/ResumeWorkflow", request));
    }
  };
  // Dismiss comes first, so that no other button takes its place when it goes.
  return (
    <fieldset class="row last" disabled={isPast}>
      {workflow.in_inbox && <button onClick={dismiss}>Dismiss</button>}
      <button onClick={stopOrResume}>{isLive ? "Stop" : "Resume"}</button>
    </fieldset>
  );
}

function GateCard({ runId, gate }: { runId: string; gate: v1.Gate }) {
  const item = { stream: `workflow/${runId}`, id: `${runId}.${gate.node_id}.${gate.hold_id}` };
  return (
    <div class="card attention" role="group" aria-label={`Gate ${gate.node_id}`}>
      <GateForm item={item} gate={gate} />
    </div>
  );
}

export function Run({ id, at, query }: Route) {
  const { rows, head, error } = useRows(`workflow/${id}`, at);
  const workflow = rows?.get("workflow")?.workflow;
  const boardSeq = useTaskBoardSeq(workflow);
  // Obstacles depend on the workers too, which come and go without a record.
  const workersVersion = useWorkersVersion();
  const now = useRead("WorkflowService/GetWorkflow", { workflow_id: id }, [head, boardSeq, workersVersion]).data;
  const shown = useEvent(`workflow/${id}`, at);
  if (!workflow) {
    return <Pending error={error} />;
  }
  const nodes = all(rows, "node").sort((one, other) => one.position - other.position);
  const open = nodes.find((node) => node.id === query.get("node"));
  const result = nodes.find((node) => node.id === now?.result_node_id);
  const gates = nodes.flatMap((node) => node.gate ?? []);
  const tokens = rows?.get("totals")?.workflow_totals?.tokens;
  const resultTitle = workflow.status === "partial" ? "Partial result" : "Result";
  const waits = at ? [] : (now?.obstacles.filter(({ obstacle }) => obstacle?.kind !== "workers_busy") ?? []);
  return (
    <>
      <header class="bar">
        <a class="muted wide-only" href={href("workflows")}>
          Workflows /
        </a>
        <h1 class="clip">{workflow.name || id}</h1>
        <Status of={workflow.status} />
        <small class="grow clip wide-only">
          {id} {tokens ? `· ${counted(tokens, "token")}` : ""}
        </small>
        {workflow.status !== "done" && <Controls workflow={workflow} isPast={!!at} />}
      </header>
      <div class="stage">
        <div class="scroll">
          <GraphView nodes={nodes} openId={open?.id ?? null} />
          <fieldset class="narrow stack loose" disabled={!!at}>
            {workflow.error && <RunEnding workflow={workflow} />}
            {waits.map(({ node_id, obstacle }) => (
              <p class="note">
                <WithCode text={`${node_id} waits: ${obstacle?.cause}. ${sentence(obstacle?.remedy ?? "")}`} />
              </p>
            ))}
            {gates.map((gate) => (
              <GateCard key={gate.hold_id} runId={id} gate={gate} />
            ))}
            {result?.status === "done" && <NodeOutput title={resultTitle} runId={id} node={result} />}
            <Section title="Timeline">
              <Timeline workflow={workflow} nodes={nodes} pastMs={at ? ms(shown?.time) : undefined} />
            </Section>
          </fieldset>
        </div>
        {open && (
          <NodeDrawer
            key={open.id}
            workflow={workflow}
            node={open}
            isPast={!!at}
            onClose={() => go(here({ node: undefined }))}
          />
        )}
      </div>
      <TimeTravel stream={`workflow/${id}`} head={head} />
    </>
  );
}
