// Uploads and downloads blobs, which hold files and long texts.
import { post, stream, type Request } from "./client";
import type * as v1 from "./v1";

export type Scope = Request<"BlobService/GetBlob">["scope"];

/** A multiple of three, so that each chunk is Base64 by itself. */
const CHUNK_BYTES = 3 << 16;

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

export async function fetchBlob(scope: Scope, sha256: string): Promise<Blob> {
  const chunks = [];
  for await (const { data } of stream("BlobService/GetBlob", { scope, sha256 })) {
    chunks.push(fromBase64(data));
  }
  return new Blob(chunks);
}

export async function upload(scope: Scope, file: File): Promise<v1.BlobRef | null> {
  const lines = [];
  for (let start = 0; start < Math.max(file.size, 1); start += CHUNK_BYTES) {
    const bytes = new Uint8Array(await file.slice(start, start + CHUNK_BYTES).arrayBuffer());
    const characters = Array.from(bytes, (byte) => String.fromCharCode(byte));
    lines.push(JSON.stringify({ scope, data: btoa(characters.join("")) }));
  }
  const response = await post("v1/BlobService/PutBlob", lines.join("\n"));
  const { blob } = (await response.json()) as v1.PutBlobResponse;
  return blob;
}

/** The file gets no type of its own, so that the browser never shows it as a page of this origin. */
export function download(name: string, content: BlobPart): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = name || "download";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
