// Guards every button of the page, so that one gesture, such as a double click, cannot answer two things.
//
// A button's label stands for its meaning. One that keeps its label for another subject needs a `key`.
// A button that sends nothing and is meant to be pressed in quick succession opts out with `data-repeats`.
// A list that sends a command when it changes opts in with `data-sends`, since its arrow keys change it.

/** The usual limit of a double click, and about as long as it takes to notice a change. */
const PAUSE_MS = 500;
/** How far a hand or a finger strays between the two halves of a double click. */
const STRAY_PX = 24;
const FLASH_MS = 400;
const BUTTONS = ":is(button, a.button):not([data-repeats])";

interface Sighting {
  label: string;
  box: DOMRect;
}

interface Press {
  button: HTMLElement | null;
  atMs: number;
}

let sightings = new Map<HTMLElement, Sighting>();
let pointer: { x: number; y: number } | undefined;
let pointedButton: HTMLElement | null = null;
/** A click is judged by when its mouse button or key went down, however late that is released. */
let press: Press | undefined;
let didGestureBeginOnButton = false;
/** The keyboard has one pause for all buttons, so that it follows the focus wherever the page puts it. */
let keysResumeAtMs = 0;
const clicksResumeAtMs = new WeakMap<HTMLElement, number>();
const timers = new WeakMap<HTMLElement, number>();

function buttonAround(target: EventTarget | null): HTMLElement | null {
  if (!(target instanceof Element)) {
    return null;
  }
  return target.closest<HTMLElement>(BUTTONS);
}

function pauseClicks(button: HTMLElement): void {
  clicksResumeAtMs.set(button, performance.now() + PAUSE_MS);
  // The `disabled` attribute belongs to the components, and would take the focus away.
  button.setAttribute("aria-disabled", "true");
  clearTimeout(timers.get(button));
  const timer = setTimeout(() => button.removeAttribute("aria-disabled"), PAUSE_MS);
  timers.set(button, timer);
}

function pauseKeys(): void {
  keysResumeAtMs = performance.now() + PAUSE_MS;
}

function resumeKeys(): void {
  keysResumeAtMs = 0;
}

function overlaps(one: DOMRect, other: DOMRect): boolean {
  return one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom;
}

function isNearPointer(box: DOMRect): boolean {
  if (!pointer) {
    return false;
  }
  const reach = new DOMRect(pointer.x - STRAY_PX, pointer.y - STRAY_PX, 2 * STRAY_PX, 2 * STRAY_PX);
  return overlaps(box, reach);
}

function findPointedButton(): void {
  pointedButton = pointer ? buttonAround(document.elementFromPoint(pointer.x, pointer.y)) : null;
}

/** Notes where the buttons in sight are, and what they say. */
function survey(): void {
  const viewport = new DOMRect(0, 0, innerWidth, innerHeight);
  sightings = new Map();
  for (const button of document.querySelectorAll<HTMLElement>(BUTTONS)) {
    const box = button.getBoundingClientRect();
    if (overlaps(box, viewport)) {
      sightings.set(button, { label: button.getAttribute("aria-label") ?? button.textContent, box });
    }
  }
  findPointedButton();
}

/** Whether a button has come to a place where a click may be on its way to something else. */
function hasIntruded(button: HTMLElement, box: DOMRect, before: Map<HTMLElement, Sighting>): boolean {
  const oldBox = before.get(button)?.box;
  if (oldBox?.x === box.x && oldBox.y === box.y) {
    return false;
  }
  return isNearPointer(box) || [...before].some(([other, old]) => other !== button && overlaps(box, old.box));
}

function onPageChanged(): void {
  const before = sightings;
  const pointedBefore = pointedButton;
  survey();
  for (const [button, { label, box }] of sightings) {
    const old = before.get(button);
    if (old && old.label !== label) {
      pauseClicks(button);
      if (button === document.activeElement) {
        pauseKeys();
      }
    } else if (button === pointedButton) {
      // One that shifts and stays under the pointer is still the one that was aimed at. One that a dialog has
      // uncovered is not, though it has not moved.
      if (button !== pointedBefore) {
        pauseClicks(button);
      }
    } else if (hasIntruded(button, box, before)) {
      pauseClicks(button);
    }
  }
}

function onPointerMove(event: PointerEvent): void {
  pointer = { x: event.clientX, y: event.clientY };
  findPointedButton();
}

function onPointerDown(event: PointerEvent): void {
  // A finger comes down without having moved there.
  onPointerMove(event);
  press = { button: buttonAround(event.target), atMs: event.timeStamp };
}

/** Whether a key that is held down would act again with each repeat. */
function actsOnRepeat({ key, target }: KeyboardEvent): boolean {
  if (target instanceof HTMLInputElement) {
    return key === "Enter";
  }
  if (target instanceof HTMLSelectElement) {
    return key !== "Tab" && target.hasAttribute("data-sends");
  }
  return (key === "Enter" || key === " ") && buttonAround(target) !== null;
}

function onKeyDown(event: KeyboardEvent): void {
  if (event.repeat) {
    if (actsOnRepeat(event)) {
      event.preventDefault();
    }
  } else if (event.key === "Enter" || event.key === " ") {
    press = { button: buttonAround(event.target), atMs: event.timeStamp };
  } else {
    // Whoever tabs on has begun another gesture.
    resumeKeys();
  }
}

function ignore(event: MouseEvent, button: HTMLElement | null): void {
  event.preventDefault();
  event.stopPropagation();
  // The ring says that the click was seen, and on which button it landed.
  const color = getComputedStyle(document.body).color;
  button?.animate({ boxShadow: [`0 0 0 3px ${color}`, "0 0 0 3px transparent"] }, FLASH_MS);
}

function onClick(event: MouseEvent): void {
  const button = buttonAround(event.target);
  const pressedAtMs = press && press.button === button ? press.atMs : event.timeStamp;
  press = undefined;
  // The system counts the clicks of a gesture by its user's own setting, which may be slower than the pause.
  const clickCount = event.detail;
  if (clickCount === 1) {
    didGestureBeginOnButton = button !== null;
  }
  if (clickCount > 1 && (button || didGestureBeginOnButton)) {
    return ignore(event, button);
  }
  if (!button) {
    return;
  }
  // A click that a key makes has no count, and goes to the focus wherever its button has moved.
  const resumeAtMs = clickCount === 0 ? keysResumeAtMs : (clicksResumeAtMs.get(button) ?? 0);
  if (pressedAtMs < resumeAtMs) {
    return ignore(event, button);
  }
  pauseClicks(button);
  pauseKeys();
}

export function guardButtons(): void {
  new MutationObserver(onPageChanged).observe(document.body, {
    subtree: true,
    childList: true,
    characterData: true,
    attributeFilter: ["aria-label", "class", "hidden", "open", "style"],
  });
  // These capture, so that they run before any component's handler.
  addEventListener("pointermove", onPointerMove, true);
  addEventListener("pointerdown", onPointerDown, true);
  addEventListener("keydown", onKeyDown, true);
  addEventListener("input", resumeKeys, true);
  addEventListener("click", onClick, true);
  // Whoever scrolls or resizes has moved the buttons on purpose.
  addEventListener("scroll", survey, true);
  addEventListener("resize", survey);
}
