// The page of a board, where tasks are created and moved by mouse or by keyboard.
import { Plus, SquareKanban } from "lucide";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { send } from "../api/client";
import { useRead } from "../api/hooks";
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";
import { go, here, href, type Route } from "../route";
import { Dialog, Empty, Form, Icon, Pending, WithCode, useAction } from "../ui/basics";
import { TimeTravel } from "../ui/time-travel";
import { ColumnView, type Carried } from "./column";
import { TaskDrawer, moveTask } from "./drawer";
import { useRereadCount } from "./limited";
import { COLUMNS, useBoard, type Column } from "./tasks";

const COLUMN_STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };
const ROW_STEPS: Record<string, number> = { ArrowUp: -1, ArrowDown: 1 };

function NewTask({ board, onClose }: { board: string; onClose: () => void }) {
  const [act, isBusy] = useAction();
  const profiles = useRead("SettingsService/ListProfiles", {}).data?.profiles;
  const create = ({ title, body, assignee, triage }: Record<string, string>) =>
    act(async () => {
      const spec = { title, body, assignee, triage: Boolean(triage) };
      await send("TaskService/CreateTask", { board, spec });
      onClose();
    });
  return (
    <Dialog title="New task" onClose={onClose}>
      <Form onSubmit={create}>
        <label>
          Title <input name="title" required autofocus />
        </label>
        <label>
          What is to be done <textarea name="body" rows={5} />
        </label>
        <label>
          Assignee{" "}
          <select name="assignee">
            {profiles?.map(({ name }) => (
              <option>{name}</option>
            ))}
          </select>
        </label>
        <label class="check">
          <input type="checkbox" name="triage" /> It is only an idea, for triage
        </label>
        <button class="primary" disabled={isBusy}>
          Create
        </button>
      </Form>
    </Dialog>
  );
}

function cardOf(id: string | undefined): HTMLElement | null {
  return document.querySelector(`[data-task="${CSS.escape(id ?? "")}"]`);
}

function Columns({
  board,
  columns,
  openId,
  isPast,
}: {
  board: string;
  columns: Column[];
  openId: string | null;
  isPast: boolean;
}) {
  const [carried, carry] = useState<Carried>();
  const [announcement, announce] = useState("");
  const [act] = useAction();
  // A card that changes its column is a new element, which must get the focus back.
  const movedId = useRef<string>(null);
  useLayoutEffect(() => {
    if (movedId.current && document.activeElement === document.body) {
      cardOf(movedId.current)?.focus();
    }
  });
  const drop = () => {
    carry(undefined);
    if (carried && carried.to !== carried.task.status) {
      act(async () => {
        const moved = await moveTask(board, carried.task.id, carried.to);
        announce(`${carried.task.title} is now in ${moved.task?.status}.`);
      });
    }
  };
  const neighbour = (task: v1.Task, key: string) => {
    const filled = columns.filter((column) => column.tasks.length);
    const columnIndex = filled.findIndex((column) => column.status === task.status);
    if (key in COLUMN_STEPS) {
      const nextColumn = filled[columnIndex + COLUMN_STEPS[key]!];
      return nextColumn?.tasks.find(({ id }) => cardOf(id));
    }
    const tasks = filled[columnIndex]?.tasks ?? [];
    return tasks[tasks.indexOf(task) + ROW_STEPS[key]!];
  };
  const onKeyDown = (event: KeyboardEvent, task: v1.Task) => {
    const { key } = event;
    const isPickOrDrop = key === " " || key === "Enter";
    if (isPickOrDrop && event.repeat) {
      // A held key would pick up again the card that it has just put down.
      event.preventDefault();
      return;
    }
    if (carried && isPickOrDrop) {
      movedId.current = carried.task.id;
      drop();
    } else if (carried && key in COLUMN_STEPS) {
      const to = COLUMNS[COLUMNS.indexOf(carried.to) + COLUMN_STEPS[key]!] ?? carried.to;
      carry({ ...carried, to });
      announce(`Over ${to}.`);
    } else if (carried) {
      carry(undefined);
      announce("It stays where it was.");
      return;
    } else if (key === " " && !isPast) {
      carry({ task, to: task.status });
      announce(`Picked up ${task.title}. Choose a column with the left and right arrows, and drop it with Space.`);
    } else if (key in COLUMN_STEPS || key in ROW_STEPS) {
      cardOf(neighbour(task, key)?.id)?.focus();
    } else {
      return;
    }
    event.preventDefault();
  };
  return (
    <div class="columns" onPointerDown={() => (movedId.current = null)}>
      {columns.map((column) => (
        <ColumnView
          key={column.status}
          column={column}
          openId={openId}
          carried={carried}
          carry={isPast ? undefined : carry}
          drop={drop}
          onKeyDown={onKeyDown}
        />
      ))}
      <p class="unseen" aria-live="polite">
        {announcement}
      </p>
    </div>
  );
}

function Board({ board, boards, at, query }: Route & { board: string; boards: string[] }) {
  const { columns, head, pushedTasks, error, find } = useBoard(board, at);
  const [isCreating, setCreating] = useState(false);
  const openId = query.get("task");
  const isOpenTaskUnlisted = pushedTasks !== undefined && openId !== null && !find(openId);
  const rereadCount = useRereadCount(isOpenTaskUnlisted);
  const content = () => {
    if (!columns || error) {
      return <Pending error={error} />;
    }
    if (at || columns.some((column) => column.count > 0)) {
      return <Columns board={board} columns={columns} openId={openId} isPast={!!at} />;
    }
    return (
      <Empty icon={SquareKanban} title="No tasks on this board">
        <WithCode text="Create one, and a worker of its assignee takes it. `runstead agent` or `runstead worker -- COMMAND` starts a worker." />
      </Empty>
    );
  };
  return (
    <>
      <header class="bar">
        <h1>Boards</h1>
        <select aria-label="Board" value={board} onChange={(event) => go(href("boards", event.currentTarget.value))}>
          {[...new Set([...boards, board])].map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <small id="how-to-move" class="grow wide-only clip">
          Drag a card, or pick it up with Space and move it with the arrows.
        </small>
        <button class="primary last" disabled={!!at || board.startsWith("_")} onClick={() => setCreating(true)}>
          <Icon of={Plus} /> New task
        </button>
      </header>
      <div class="stage">
        {content()}
        {openId && (
          <TaskDrawer
            key={openId}
            board={board}
            id={openId}
            reloadOn={[head, pushedTasks, rereadCount]}
            isPast={!!at}
            onClose={() => go(here({ task: undefined }))}
          />
        )}
      </div>
      <TimeTravel stream={`board/${board}`} head={head} />
      {isCreating && <NewTask board={board} onClose={() => setCreating(false)} />}
    </>
  );
}

export function BoardPage(place: Route) {
  const listed = useListing("boards", {});
  const boards = listed.data?.boards.flatMap(({ board }) => board?.id ?? []);
  if (!boards) {
    return <Pending error={listed.error} />;
  }
  const firstChoice = boards.includes("default") ? "default" : boards[0];
  const board = place.id || firstChoice || "default";
  return <Board key={board} {...place} board={board} boards={boards} />;
}
