// Keeps one streaming call open while the tab is visible.
//
// A browser has six connections to a host for all its tabs. So a tab makes one call for all the streams that it
// shows and one for all the listings, and makes none while it is hidden.
import { RETRY_EVERY_MS, asRefusal, isAway, pause, token, type Refusal } from "./client";

interface Call {
  /** Whether the page shows anything that needs the call. */
  isWanted: () => boolean;
  /** Makes the call, and takes its responses until it ends. */
  run: (signal: AbortSignal) => Promise<void>;
  /** Handles a refusal that trying again would not cure. */
  onRefusal: (refusal: Refusal) => Promise<void>;
}

async function keepCalling(call: Call, signal: AbortSignal): Promise<void> {
  while (!signal.aborted && call.isWanted()) {
    try {
      await call.run(signal);
    } catch (error) {
      if (signal.aborted) {
        return;
      }
      const refusal = asRefusal(error);
      if (refusal.isTransient) {
        isAway.set(true);
      } else {
        await call.onRefusal(refusal);
      }
    }
    await pause(RETRY_EVERY_MS);
  }
}

/** Returns a function that starts the call again, for when what it asks for has changed. */
export function keepOpen(call: Call): () => void {
  let controller: AbortController | undefined;
  let timer: number | undefined;
  const start = () => {
    if (token.value && !document.hidden) {
      controller = new AbortController();
      void keepCalling(call, controller.signal);
    }
  };
  const restart = () => {
    controller?.abort();
    // The delay gathers all the changes of one redraw into one call.
    clearTimeout(timer);
    timer = setTimeout(start);
  };
  document.addEventListener("visibilitychange", restart);
  token.listen(restart);
  return restart;
}
