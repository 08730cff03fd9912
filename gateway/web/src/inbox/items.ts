// Finds the items of the inbox, and sends the answers to them.
import { read, send, type Request } from "../api/client";
import { useLoad, type Loaded } from "../api/hooks";
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";
import { useAction } from "../ui/basics";

/** Each connection card follows its own stream, and one subscription can follow only so many. */
const SHOWN_ITEMS = 50;
const SEARCH_PAGE_SIZE = 1000;

/** What names an item. A page that draws what waits from its own stream builds the id that `InboxItem` documents. */
export type ItemRef = Pick<v1.InboxItem, "stream" | "id">;
export type InboxAnswer = Omit<Request<"InboxService/AnswerInbox">, "stream" | "item_id" | "options" | "verbatim">;

export function sendAnswer(item: ItemRef, answer: InboxAnswer): Promise<v1.AnswerInboxResponse> {
  // The page does not number the choices, so a number means itself.
  return send("InboxService/AnswerInbox", { stream: item.stream, item_id: item.id, verbatim: true, ...answer });
}

/** Returns a function that answers the item and shows a refusal, and whether an answer is on its way. */
export function useAnswer(item: ItemRef): [(answer: InboxAnswer) => void, boolean] {
  const [act, isBusy] = useAction();
  return [(answer) => act(() => sendAnswer(item, answer)), isBusy];
}

/** The first page of the inbox, as the gateway last pushed it. */
export function useInbox(): Loaded<v1.ListInboxResponse> {
  return useListing("inbox", { page_size: SHOWN_ITEMS });
}

async function search(
  isMatch: (item: v1.InboxItem) => boolean,
  signal: AbortSignal,
): Promise<v1.InboxItem | undefined> {
  let page_token = "";
  do {
    const page = await read("InboxService/ListInbox", { page_size: SEARCH_PAGE_SIZE, page_token }, signal);
    const item = page.items.find(isMatch);
    if (item) {
      return item;
    }
    page_token = page.next_page_token;
  } while (page_token);
  return undefined;
}

/** The item of a task that waits for a person. One that lies beyond the pushed page is searched for. */
export function useTaskItem(board: string, task: v1.Task): v1.InboxItem | undefined {
  const inbox = useInbox().data;
  const isMatch = (item: v1.InboxItem) => item.stream === `board/${board}` && item.task?.id === task.id;
  const pushed = inbox?.items.find(isMatch);
  const mayBeBeyond = !pushed && Boolean(inbox?.next_page_token) && Boolean(task.hold ?? task.review);
  const key = mayBeBeyond ? `${board}/${task.id}` : undefined;
  const found = useLoad(key, (signal) => search(isMatch, signal), [task.records?.last]);
  return pushed ?? found.data;
}
