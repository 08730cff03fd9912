// State that lives outside any component, and the hooks that redraw a component when it changes.
import { useLayoutEffect, useReducer } from "preact/hooks";

/** A value that components can follow. */
export class Atom<T> {
  private listeners = new Set<() => void>();

  constructor(public value: T) {}

  set(value: T): void {
    if (value !== this.value) {
      this.value = value;
      // The set is copied because a listener may add or remove others.
      for (const listener of [...this.listeners]) {
        listener();
      }
    }
  }

  listen(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

export function useRedraw(): () => void {
  const [, redraw] = useReducer<number, void>((count) => count + 1, 0);
  return redraw;
}

export function useAtom<T>(atom: Atom<T>): T {
  const redraw = useRedraw();
  useLayoutEffect(() => atom.listen(redraw), [atom]);
  return atom.value;
}
