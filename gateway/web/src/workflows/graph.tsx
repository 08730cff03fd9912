// Lays out and draws a workflow run's graph, and the bars that show its progress.
import { Graph, layout } from "@dagrejs/dagre";
import { Bot, Layers, Merge, Quote, Signpost } from "lucide";
import { useMemo } from "preact/hooks";

import type * as v1 from "../api/v1";
import { here } from "../route";
import { Icon, reveal, tone } from "../ui/basics";
import { words } from "../ui/format";

const WIDTH_PX = 156;
const HEIGHT_PX = 66;
/** Beyond these, laying it out would freeze the page. */
const MAX_NODES = 300;
const MAX_EDGES = 1000;
const ICONS = { agent: Bot, gate: Signpost, echo: Quote, join: Merge, unspecified: Bot };

interface Point {
  x: number;
  y: number;
}

export function Progress({ counts, total }: { counts: Record<string, number>; total: number }) {
  const order = ["done", "partial", "skipped", "cancelled", "failed", "held", "running"];
  return (
    <span class="progress" role="img" aria-label={`${counts.done ?? 0} of ${total} done`}>
      {order.map((status) => (
        <span class={tone(status)} style={{ width: `${(100 * (counts[status] ?? 0)) / Math.max(total, 1)}%` }} />
      ))}
    </span>
  );
}

export function FanOutProgress({ of }: { of: v1.FanOut }) {
  const counts = {
    done: of.done_count,
    partial: of.partial_count,
    failed: of.failed_count,
    skipped: of.skipped_count,
    cancelled: of.cancelled_count,
  };
  const running = of.started_count - Object.values(counts).reduce((sum, count) => sum + count, 0);
  return <Progress counts={{ ...counts, running }} total={of.item_count} />;
}

function curve(points: Point[]): string {
  const bend = (to: Point, index: number) => {
    const from = points[index]!;
    return `C${(from.x + to.x) / 2} ${from.y} ${(from.x + to.x) / 2} ${to.y} ${to.x} ${to.y}`;
  };
  return `M${points[0]!.x} ${points[0]!.y}${points.slice(1).map(bend).join("")}`;
}

/** Nodes go by position, since an id such as `constructor` is not safe as the library's key. */
function arrange(nodes: v1.Node[]) {
  const positions = new Map(nodes.map((node, index) => [node.id, index]));
  const edges = nodes.flatMap((node, to) =>
    node.parent_ids.flatMap((id) => (positions.has(id) ? [{ from: positions.get(id)!, to }] : [])),
  );
  if (nodes.length > MAX_NODES || edges.length > MAX_EDGES) {
    return undefined;
  }
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 18, ranksep: 44, marginx: 24, marginy: 28 });
  nodes.forEach((_, index) => graph.setNode(`${index}`, { width: WIDTH_PX, height: HEIGHT_PX }));
  edges.forEach(({ from, to }) => graph.setEdge(`${from}`, `${to}`, {}));
  layout(graph);
  const centres = nodes.map((_, index) => graph.node(`${index}`) as Point);
  const path = ({ from, to }: { from: number; to: number }) => {
    const between = (graph.edge(`${from}`, `${to}`) as { points: Point[] }).points.slice(2, -2);
    return curve([
      { ...centres[from]!, x: centres[from]!.x + WIDTH_PX / 2 },
      ...between,
      { ...centres[to]!, x: centres[to]!.x - WIDTH_PX / 2 },
    ]);
  };
  const { width, height } = graph.graph() as { width: number; height: number };
  return { width, height, centres, edges: edges.map((edge) => ({ ...edge, path: path(edge) })) };
}

function edgeClass(from: v1.Node, to: v1.Node): string {
  if (from.status !== "done") {
    return "";
  }
  return to.status === "running" ? "flowing" : "passed";
}

function NodeProgress({ node }: { node: v1.Node }) {
  if (node.fan_out) {
    return (
      <>
        <FanOutProgress of={node.fan_out} /> {node.fan_out.done_count}/{node.fan_out.item_count}
      </>
    );
  }
  return <>{node.status === "held" ? "waits for you" : words(node.status)}</>;
}

export function GraphView({ nodes, openId }: { nodes: v1.Node[]; openId: string | null }) {
  const shape = JSON.stringify(nodes.map((node) => [node.id, node.parent_ids]));
  const plan = useMemo(() => arrange(nodes), [shape]);
  if (nodes.length === 0) {
    return null;
  }
  if (!plan) {
    return <p class="note">This graph is too large to draw. The timeline has every node.</p>;
  }
  const draw = (node: v1.Node, index: number) => (
    <a
      key={node.id}
      class={`node ${tone(node.status)}`}
      href={here({ node: node.id })}
      aria-current={node.id === openId}
      ref={node.id === openId ? reveal : undefined}
      aria-label={`${node.id}, ${node.status}`}
      style={{
        left: `${plan.centres[index]!.x - WIDTH_PX / 2}px`,
        top: `${plan.centres[index]!.y - HEIGHT_PX / 2}px`,
        width: `${WIDTH_PX}px`,
        height: `${HEIGHT_PX}px`,
      }}
    >
      <span class="row">
        <Icon of={node.fan_out ? Layers : ICONS[node.type]} /> <b class="clip">{node.id}</b>
      </span>
      <small class="row">
        <NodeProgress node={node} />
      </small>
    </a>
  );
  return (
    <div class="canvas">
      <div style={{ width: `${plan.width}px`, height: `${plan.height}px` }}>
        <svg width={plan.width} height={plan.height} aria-hidden="true">
          {plan.edges.map(({ from, to, path }) => (
            <path d={path} class={edgeClass(nodes[from]!, nodes[to]!)} />
          ))}
        </svg>
        {nodes.map(draw)}
      </div>
    </div>
  );
}
