// Draws Markdown as elements and never as HTML, so that any markup in it stays text.
import { lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { h, type ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";

import { webLink } from "./format";

/** Some Markdown takes time that grows with the square of its length. */
const PARSED_CHARS = 32_000;
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'", nbsp: "\u00a0" };

function decodeEntities(text: string): string {
  return text.replace(/&(#?\w+);/g, (whole, name: string) => (Object.hasOwn(ENTITIES, name) ? ENTITIES[name]! : whole));
}

function link(address: string, raw: string, content: ComponentChildren): ComponentChildren {
  return webLink(address) ? (
    <a href={address} title={address} target="_blank" rel="noopener noreferrer">
      {content}
    </a>
  ) : (
    raw
  );
}

function table({ header, rows }: Tokens.Table): ComponentChildren {
  const cells = (tag: string, row: Tokens.TableCell[]) =>
    row.map((cell) => h(tag, { class: cell.align }, drawAll(cell.tokens)));
  return (
    <table>
      <thead>
        <tr>{cells("th", header)}</tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr>{cells("td", row)}</tr>
        ))}
      </tbody>
    </table>
  );
}

function draw(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return token.tokens ? drawAll(token.tokens) : decodeEntities(token.text);
    case "escape":
      return token.text;
    case "paragraph":
      return <p>{drawAll(token.tokens)}</p>;
    case "heading":
      return h(`h${Math.min(token.depth + 2, 6)}`, null, drawAll(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, drawAll(token.tokens));
    case "br":
    case "hr":
      return h(token.type, null);
    case "code":
      return <pre>{token.text}</pre>;
    case "codespan":
      return <code>{token.text}</code>;
    case "list":
      return h(token.ordered ? "ol" : "ul", { start: token.start || undefined }, drawAll(token.items));
    case "list_item":
      return <li>{drawAll(token.tokens)}</li>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token);
    case "link":
      return link(token.href, token.raw, drawAll(token.tokens));
    case "image":
      return link(token.href, token.raw, `Image: ${token.text || token.href}`);
    case "html":
      return token.block ? <p class="text">{token.raw}</p> : token.raw;
  }
}

function drawAll(tokens: Token[]): ComponentChildren[] {
  return tokens.map((token) => draw(token as MarkedToken));
}

function drawn(text: string): ComponentChildren {
  try {
    if (text.length <= PARSED_CHARS && !/[>*_[ ]{100}/.test(text)) {
      return drawAll(lexer(text, { gfm: true, breaks: true }));
    }
  } catch {
    // It is nested too deeply, and is shown as it was written.
  }
  return <p class="text">{text}</p>;
}

export function Markdown({ text }: { text: string }) {
  return useMemo(() => <div class="markdown">{drawn(text)}</div>, [text]);
}
