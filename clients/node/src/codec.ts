/** Turns values into the bytes that are cached, and back. It never sees an absent row. */
export interface Codec<T> {
  /** Text is stored as UTF-8. */
  encode(value: T): Uint8Array | string;
  /** Throws if the bytes are not a `T`. The value is then loaded again. */
  decode(bytes: Buffer): T;
}

export const BYTES: Codec<unknown> = {
  encode: (value) => value as Uint8Array | string,
  decode: (bytes) => bytes,
};

/** The bytes are a copy, so that the caller may go on changing its value. */
export function encode(codec: Codec<unknown>, value: unknown): Buffer | null {
  if (value === null || value === undefined) return null;
  const bytes: unknown = codec.encode(value);
  if (typeof bytes === "string" || bytes instanceof Uint8Array) return Buffer.from(bytes);
  throw new TypeError(`cannot cache ${typeof bytes}, only bytes or text: pass a codec`);
}
