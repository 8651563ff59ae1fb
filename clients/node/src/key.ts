/** Builds keys that two different calls never share. */

import { isDate } from "node:util/types";

/** An object needs a `toString` of its own, as an id class has. */
type Field = string | number | bigint | boolean | object | null | undefined;

const WORDS = new Set(["null", "undefined", "true", "false"]);
/** For each template, what is encoded in each of its fields. */
const patterns = new WeakMap<TemplateStringsArray, RegExp[]>();

/**
 * A template tag: cacheKey`doc:${team}:${name}`. It percent-encodes what could move the border
 * between two fields, and leaves ordinary ids and text as they are.
 */
export function cacheKey(literals: TemplateStringsArray, ...fields: Field[]): string {
  let key = literals[0] ?? "";
  for (const [n, pattern] of (patterns.get(literals) ?? compile(literals)).entries()) {
    key += toText(fields[n], pattern, literals, n) + literals[n + 1];
  }
  return key;
}

function compile(literals: TemplateStringsArray): RegExp[] {
  if (!Array.isArray(literals.raw)) {
    throw new TypeError("cacheKey is a template tag: write cacheKey`product:${id}`");
  }
  const separators = literals.map((literal, n) => {
    if (n === 0 || n === literals.length - 1 || literal.includes(":")) return "";
    const code = /[^\dA-Fa-f%]/u.exec(literal)?.[0].codePointAt(0);
    if (code !== undefined) return `\\u{${code.toString(16)}}`;
    throw new TypeError(
      `nothing parts fields ${n} and ${n + 1} of ${show(literals)}: put ":" there`,
    );
  });
  const compiled = separators
    .slice(1)
    .map((next, n) => new RegExp(`[:${separators[n]}${next}]|%(?=[\\dA-Fa-f]{2})`, "gu"));
  patterns.set(literals, compiled);
  return compiled;
}

function toText(field: Field, pattern: RegExp, literals: TemplateStringsArray, n: number): string {
  if (field === null || field === undefined || typeof field === "boolean") return String(field);
  const text = stableText(field);
  // Half of a surrogate pair has no UTF-8, so all such halves would be one key.
  if (text === undefined || /\p{Surrogate}/u.test(text)) {
    const remedy = typeof field === "string" ? "pass well-formed text" : "name a field of it";
    throw new TypeError(`field ${n + 1} of ${show(literals)} has no stable text: ${remedy}`);
  }
  const encoded = text.replace(pattern, percentEncode);
  return WORDS.has(encoded) ? encoded.replace(/^./, percentEncode) : encoded;
}

function stableText(field: NonNullable<Field>): string | undefined {
  if (typeof field === "function" || typeof field === "symbol") return undefined;
  if (typeof field !== "object") return String(field);
  // The text of a date leaves out milliseconds, and that of a list or of bytes is ambiguous.
  if (isDate(field)) return Number.isNaN(field.getTime()) ? undefined : field.toISOString();
  if (Array.isArray(field) || ArrayBuffer.isView(field)) return undefined;
  const text: unknown = (field as { toString?: () => unknown }).toString?.();
  return typeof text === "string" && !text.startsWith("[object ") ? text : undefined;
}

function percentEncode(character: string): string {
  return Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&");
}

function show(literals: TemplateStringsArray): string {
  return `the key \`${literals.join("${}")}\``;
}
