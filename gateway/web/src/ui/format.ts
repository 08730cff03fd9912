// Turns times, sizes, names and JSON into text for people.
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
  for (const [unit, unitSeconds] of UNITS) {
    if (Math.abs(seconds) >= unitSeconds) {
      return relative.format(Math.round(seconds / unitSeconds), unit);
    }
  }
  return seconds > 5 ? "in under a minute" : "just now";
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
  if (bytes < 1024) {
    return `${bytes} B`;
  }
  if (bytes < 1 << 20) {
    return `${Math.round(bytes / 1024)} KB`;
  }
  return `${(bytes / (1 << 20)).toFixed(1)} MB`;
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

/** Indents the text if it is JSON. Its own tokens are kept, since parsing rounds long numbers. */
export function pretty(text: string): string {
  let depth = 0;
  const line = (step: number) => {
    depth += step;
    return "\n" + "  ".repeat(Math.min(depth, DEEPEST_INDENT));
  };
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

/** Spells out characters that could hide or reorder part of a text that a person approves. */
export function exact(text: string): string {
  return text.replace(/[^\P{C}\n\t]/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`);
}

/** Returns the text only if it is a web address that a browser can safely follow. */
export function webLink(text: string): string | undefined {
  return /^https?:\/\/[^\s/]/i.test(text) ? text : undefined;
}
