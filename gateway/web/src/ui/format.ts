const UNITS: [Intl.RelativeTimeFormatUnit, number][] = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export function ms(time: string | null | undefined): number {
  return time ? Date.parse(time) : 0;
}

export function ago(time: string): string {
  const seconds = (ms(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  return unit
    ? relative.format(Math.round(seconds / unit[1]), unit[0])
    : seconds > 5
      ? "in under a minute"
      : "just now";
}

export function dateAndTime(time: string): string {
  return new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
}

export function span(lengthMs: number): string {
  const seconds = Math.max(lengthMs, 0) / 1000;
  if (seconds < 60) {
    return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  }
  return seconds < 3600 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function size(bytes: number): string {
  return bytes < 1024
    ? `${bytes} B`
    : bytes < 1 << 20
      ? `${Math.round(bytes / 1024)} KB`
      : `${(bytes / (1 << 20)).toFixed(1)} MB`;
}

export function words(name: string): string {
  return name.replaceAll("_", " ");
}

export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function parsed(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;
const DEEPEST_INDENT = 32;

/** Indented if it is JSON. Its own tokens are kept, since parsing rounds long numbers. */
export function pretty(text: string): string {
  let depth = 0;
  const line = (step: number) => `\n${"  ".repeat(Math.min((depth += step), DEEPEST_INDENT))}`;
  const spaced = (token: string) => {
    switch (token) {
      case "{":
      case "[":
        return token + line(1);
      case "}":
      case "]":
        return line(-1) + token;
      case ",":
        return token + line(0);
      case ":":
        return ": ";
      default:
        return token.trim();
    }
  };
  return typeof parsed(text) === "object" ? text.replace(JSON_TOKEN, spaced) : text;
}

/** With what could hide or reorder a part of it spelt out, for text that a person approves. */
export function exact(text: string): string {
  return text.replace(/[^\P{C}\n\t]/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`);
}

/** Absent unless a browser can safely be given it. */
export function webLink(text: string): string | undefined {
  return /^https?:\/\/[^\s/]/i.test(text) ? text : undefined;
}
