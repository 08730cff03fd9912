// The side panel that shows one task, with its runs, attachments and comments.
import { Download, Paperclip } from "lucide";

import { download, fetchBlob, upload } from "../api/blobs";
import { Refusal, read, send, type Answer } from "../api/client";
import { useLoad, useRead } from "../api/hooks";
import { useWorkersVersion } from "../api/listings";
import type * as v1 from "../api/v1";
import { ParkedTaskForm, TaskForm } from "../inbox/holds";
import { useTaskItem } from "../inbox/items";
import { here, hrefOfStream } from "../route";
import { Ago, Drawer, Fold, Form, Icon, Pending, Section, Status, WithCode, useAction } from "../ui/basics";
import { dateAndTime, sentence, size, span, ms } from "../ui/format";
import { Markdown } from "../ui/markdown";
import { RunOutput } from "./output";
import { COLUMNS } from "./tasks";

const ATTACHMENT_BYTES = 25 << 20;
const SHOWN_LINKS = 20;
const HISTORY_ITEMS = 100;
/** The status and the form of the panel already say these. */
const OBSTACLES_SHOWN_ELSEWHERE = ["finished", "running", "hold", "manual_review"];

/** The board picks the move that leads there, or says why there is none. */
export function moveTask(
  board: string,
  task_id: string,
  status: v1.TaskStatus,
): Promise<Answer<"TaskService/UpdateTask">> {
  const reason = status === "blocked" || status === "review" ? "Moved here on the board" : "";
  return send("TaskService/UpdateTask", { board, task_id, changes: { status, reason } });
}

function Attachments({ board, id, files }: { board: string; id: string; files: v1.Attachment[] }) {
  const [act, isBusy] = useAction();
  const scope = { task: { board, id } };
  const attach = async (file: File) => {
    if (file.size > ATTACHMENT_BYTES) {
      throw new Refusal("too_large", `${file.name} is over the limit of 25 MiB`);
    }
    const blob = await upload(scope, file);
    const attachment = { name: file.name, media_type: file.type, blob };
    await send("TaskService/AttachFile", { board, task_id: id, attachment });
  };
  const onChosen = (file: File | undefined) => {
    if (file) {
      act(() => attach(file));
    }
  };
  return (
    <div class="row wrap">
      {files.map(({ name, blob }) => (
        <button
          key={name}
          disabled={!blob?.sha256}
          onClick={() => act(async () => download(name, await fetchBlob(scope, blob!.sha256)))}
        >
          <Icon of={Download} /> <span class="clip">{name}</span>{" "}
          <span class="muted">{size(blob?.size_bytes ?? 0)}</span>
        </button>
      ))}
      <label class="button plain">
        <Icon of={Paperclip} /> {isBusy ? "Working…" : "Attach a file"}
        <input class="unseen" type="file" onChange={(event) => onChosen(event.currentTarget.files?.[0])} />
      </label>
    </div>
  );
}

function KeptFolder({ folder }: { folder: v1.KeptFolder }) {
  return (
    <Section title="Files left behind">
      <p>
        <code>{folder.path}</code> on {folder.host}
      </p>
      {folder.until && <small>The folder may be removed after {dateAndTime(folder.until)}.</small>}
    </Section>
  );
}

function Comments({ board, task, comments }: { board: string; task: v1.Task; comments: v1.Comment[] }) {
  const [act] = useAction();
  const submit = ({ text, steer }: Record<string, string>, form: HTMLFormElement) =>
    act(async () => {
      await send("TaskService/CommentOnTask", { board, task_id: task.id, text, steer: Boolean(steer) });
      form.reset();
    });
  return (
    <>
      {task.comment_count > comments.length && <small>These are the latest {comments.length}.</small>}
      {comments.toReversed().map((comment) => (
        <div key={comment.number} class="comment">
          <small>
            <b>{comment.author}</b> · <Ago time={comment.time} /> {comment.steers_run > 0 && "· steered its run"}
          </small>
          <Markdown text={comment.text} />
        </div>
      ))}
      <Form layout="row" onSubmit={submit}>
        <input class="grow" name="text" aria-label="Comment" placeholder="Write a comment" required />
        <button>Comment</button>
        {task.status === "running" && (
          <button name="steer" value="yes" title="Also send it to the running agent">
            Steer
          </button>
        )}
      </Form>
    </>
  );
}

function RunEntry({ run }: { run: v1.Run }) {
  const summary = (
    <>
      <b>
        {run.is_review ? "Review" : "Run"} {run.number}
      </b>
      <span class="clip grow">{run.summary || run.error || run.worker}</span>
      {span(ms(run.ended_at) - ms(run.started_at))} <Status of={run.outcome} />
    </>
  );
  return (
    <Fold kind="boxed" summary={summary}>
      {run.summary && <Markdown text={run.summary} />}
      {run.error && <p class="note bad">{run.error}</p>}
      {run.session_id && <RunOutput sessionId={run.session_id} isRunning={false} />}
    </Fold>
  );
}

function Links({ label, ids }: { label: string; ids: string[] }) {
  if (ids.length === 0) {
    return null;
  }
  return (
    <small>
      {label}{" "}
      {ids.slice(0, SHOWN_LINKS).map((id) => (
        <a class="tag" href={here({ task: id })}>
          {id}
        </a>
      ))}{" "}
      {ids.length > SHOWN_LINKS && `and ${ids.length - SHOWN_LINKS} more`}
    </small>
  );
}

/** The form that lets the task go on, if it waits for a person. */
function Decision({ board, task }: { board: string; task: v1.Task }) {
  const item = useTaskItem(board, task);
  if (item?.task) {
    return (
      <div class="card attention">
        <TaskForm item={item} task={item.task} />
      </div>
    );
  }
  const isParked = task.status === "todo" || task.status === "scheduled";
  if (task.hold && isParked) {
    return (
      <div class="card attention">
        <ParkedTaskForm board={board} taskId={task.id} hold={task.hold} />
      </div>
    );
  }
  return null;
}

interface Props {
  board: string;
  id: string;
  /** Values that change with any task of the board, since others bear on this one's links and on why it waits. */
  reloadOn: unknown[];
  isPast: boolean;
  onClose: () => void;
}

export function TaskDrawer({ board, id, reloadOn, isPast, onClose }: Props) {
  const request = { board, task_id: id };
  const [act] = useAction();
  const page = { ...request, page_size: HISTORY_ITEMS };
  const load = async (signal: AbortSignal) => {
    const [details, { comments }, { runs }] = await Promise.all([
      read("TaskService/GetTask", request, signal),
      read("TaskService/ListComments", page, signal),
      read("TaskService/ListRuns", page, signal),
    ]);
    return { details, comments, runs };
  };
  const { data, error } = useLoad(id, load, reloadOn);
  const workersVersion = useWorkersVersion();
  const explained = useRead("TaskService/ExplainTask", request, [...reloadOn, workersVersion]);
  const obstacles = explained.data?.obstacles ?? [];
  const task = data?.details.task;
  if (!data || !task) {
    return (
      <Drawer title={id} onClose={onClose}>
        <Pending error={error} />
      </Drawer>
    );
  }
  const { details, comments, runs } = data;
  const openLease = details.lease?.run?.outcome === "unspecified" ? details.lease : undefined;
  const waits = obstacles.filter(({ kind }) => !OBSTACLES_SHOWN_ELSEWHERE.includes(kind));
  return (
    <Drawer title={task.title} onClose={onClose}>
      {isPast && <p class="note">These details are as they are now.</p>}
      <fieldset class="stack loose" disabled={isPast}>
        <div class="stack tight">
          <div class="row wrap">
            <Status of={task.status} /> <span class="tag">{task.assignee || "unassigned"}</span>
            <small class="grow">
              {id} · <Ago time={task.created_at} />
            </small>
            <select
              aria-label="Move to"
              data-sends
              value=""
              onChange={({ currentTarget: { value } }) => act(() => moveTask(board, id, value as v1.TaskStatus))}
            >
              <option value="">Move to…</option>
              {[...COLUMNS, "archived"]
                .filter((status) => status !== task.status && status !== "running")
                .map((status) => (
                  <option value={status}>{sentence(status)}</option>
                ))}
            </select>
          </div>
          <Links label="After" ids={task.parent_ids} /> <Links label="Before" ids={details.child_ids} />
          {task.owner && <a href={hrefOfStream(task.owner)}>Part of {task.owner}</a>}
        </div>
        <Decision board={board} task={task} />
        {waits.length > 0 && (
          <Section title="Why it waits">
            {waits.map(({ cause, remedy }) => (
              <p class="note">
                <WithCode text={`${sentence(cause)}. ${remedy && `${sentence(remedy)}.`}`} />
              </p>
            ))}
          </Section>
        )}
        {details.body && <Markdown text={details.body} />}
        {details.result && (
          <Section title="Result">
            <Markdown text={details.result} />
          </Section>
        )}
        {openLease?.run && (
          <Section title={`Running on ${openLease.run.worker}`}>
            {openLease.note && <p class="muted">{openLease.note}</p>}
            {openLease.run.session_id && (
              <RunOutput key={openLease.id} sessionId={openLease.run.session_id} isRunning />
            )}
          </Section>
        )}
        {runs.length > 0 && (
          <Section title="Runs">
            {runs.map((run) => (
              <RunEntry key={run.number} run={run} />
            ))}
          </Section>
        )}
        <Section title="Attachments">
          <Attachments board={board} id={id} files={details.attachments} />
        </Section>
        {task.kept_folder && <KeptFolder folder={task.kept_folder} />}
        <Section title="Comments">
          <Comments board={board} task={task} comments={comments} />
        </Section>
      </fieldset>
    </Drawer>
  );
}
