/**
 * The JSON codec. A value that JSON holds exactly is stored as JSON. Any other is stored as `MARK`
 * and then JSON in which each array is `[kind, ...parts]`.
 */

import { inspect, isDeepStrictEqual, types } from "node:util";
import type { Codec } from "./codec.js";

// No JSON starts with it.
const MARK = "~1";
const MARK_BYTE = MARK.charCodeAt(0);

/**
 * JSON that also keeps Date, Map, Set, Buffer, Uint8Array, bigint, undefined, NaN and Infinity.
 * `validate` checks what was parsed, and throws if it has the wrong shape. An instance of any other
 * class is an error, unless `validate` builds it again from its fields or its `toJSON()`.
 */
export function json<T>(validate = (parsed: unknown) => parsed as T): Codec<T> {
  const decode = (bytes: Buffer) =>
    validate(
      bytes[0] === MARK_BYTE && bytes.toString("latin1", 0, MARK.length) === MARK
        ? unpack(JSON.parse(bytes.toString("utf8", MARK.length)))
        : JSON.parse(bytes.toString()),
    );
  const encode = (value: T) => {
    const packer = new Packer();
    const packed = packer.pack(value, "value");
    const text = packer.isJson ? JSON.stringify(value) : MARK + JSON.stringify(packed);
    if (packer.instances.length > 0)
      checkInstances(packer.instances, decode(Buffer.from(text)), value);
    return text;
  };
  return { encode, decode };
}

/** An object whose class the format does not keep. */
interface Instance {
  path: string;
  className: string;
}

function checkInstances(instances: Instance[], decoded: unknown, value: unknown): void {
  if (isDeepStrictEqual(decoded, value)) return;
  // Name one that `validate` has not built again.
  const after = new Packer();
  after.pack(decoded, "value");
  const rebuilt = new Set(after.instances.map(({ path }) => path));
  const { path, className } = instances.find(({ path }) => !rebuilt.has(path)) ?? instances[0]!;
  throw new TypeError(
    `cannot cache ${path}: an instance of ${className} would not come back the same. ` +
      "Return plain data, build it again in json(validate), or pass another codec",
  );
}

function refusal(path: string, what: string): TypeError {
  return new TypeError(`cannot cache ${path}, which ${what}. Leave it out, or pass another codec`);
}

class Packer {
  /** JSON.stringify loses nothing of what was packed, apart from the classes of `instances`. */
  isJson = true;
  readonly instances: Instance[] = [];
  readonly #enclosing = new Set<object>();

  pack(value: unknown, path: string): unknown {
    switch (typeof value) {
      case "function":
      case "symbol":
        throw refusal(path, `is a ${typeof value}`);
      case "undefined":
        return this.#beyondJson("undefined");
      case "bigint":
        return this.#beyondJson("bigint", String(value));
      case "number":
        if (Object.is(value, -0)) return this.#beyondJson("number", "-0");
        return Number.isFinite(value) ? value : this.#beyondJson("number", String(value));
      case "object": {
        if (value === null) return null;
        if (this.#enclosing.has(value)) throw refusal(path, "contains itself");
        this.#enclosing.add(value);
        const packed = this.#packObject(value, path);
        this.#enclosing.delete(value);
        return packed;
      }
      default:
        return value;
    }
  }

  /** It goes by the names of classes, since Jest and `vm` have a second `Object`, `Date` and so on. */
  #packObject(value: object, path: string): unknown {
    const prototype = Object.getPrototypeOf(value) as object | null;
    if (!prototype) return this.#beyondJson("bare", this.#packFields(value, path));
    const className = prototype.constructor?.name || "a class with no name";
    if (className === "Object" && !Object.getPrototypeOf(prototype)) {
      return this.#packFields(value, path);
    }
    if (types.isUint8Array(value) && (className === "Buffer" || className === "Uint8Array")) {
      return this.#beyondJson(className, Buffer.from(value).toString("base64"));
    }
    const builtIn = this.#packBuiltIn(value, path);
    if (builtIn?.[0] !== className) this.instances.push({ path, className });
    else {
      const extra = Object.keys(value).find((name) => !/^\d+$/.test(name));
      if (extra) throw refusal(`${path}.${extra}`, `is a field added to a built-in ${className}`);
    }
    if (builtIn) return builtIn;
    const { toJSON } = value as { toJSON?: unknown };
    if (typeof toJSON === "function") return this.pack(toJSON.call(value), path);
    return this.#packFields(value, path);
  }

  #packBuiltIn(value: object, path: string): unknown[] | undefined {
    const packAll = (items: Iterable<unknown>) =>
      Array.from(items, (item, n) => this.pack(item, `${path}[${n}]`));
    if (Array.isArray(value)) return ["Array", ...packAll(value)];
    if (types.isDate(value)) return this.#beyondJson("Date", String(value.getTime()));
    if (types.isSet(value)) return this.#beyondJson("Set", packAll(value));
    if (!types.isMap(value)) return undefined;
    const entries = Array.from(value, ([key, item], n) => [
      this.pack(key, `${path}.keys()[${n}]`),
      this.pack(item, `${path}.get(${inspect(key, { depth: 0 })})`),
    ]);
    return this.#beyondJson("Map", entries);
  }

  #packFields(value: object, path: string): object {
    const symbol = Object.getOwnPropertySymbols(value).find(
      (each) => Object.getOwnPropertyDescriptor(value, each)?.enumerable,
    );
    if (symbol) throw refusal(`${path}[${String(symbol)}]`, "has a symbol for its name");
    return mapFields(value, (field, name) => this.pack(field, `${path}.${name}`));
  }

  #beyondJson(kind: string, ...parts: unknown[]): unknown[] {
    this.isJson = false;
    return [kind, ...parts];
  }
}

function unpack(packed: unknown): unknown {
  if (typeof packed !== "object" || packed === null) return packed;
  if (!Array.isArray(packed)) return mapFields(packed, unpack);
  const [kind, part] = packed as unknown[];
  switch (kind) {
    case "Array":
      return packed.slice(1).map(unpack);
    case "undefined":
      return undefined;
    case "bigint":
      return BigInt(part as string);
    case "number":
      return Number(part);
    case "bare":
      return Object.setPrototypeOf(unpack(part), null);
    case "Buffer":
      return Buffer.from(part as string, "base64");
    case "Uint8Array":
      return new Uint8Array(Buffer.from(part as string, "base64"));
    case "Date":
      return new Date(Number(part));
    case "Set":
      return new Set((part as unknown[]).map(unpack));
    case "Map":
      return new Map((part as unknown[][]).map(([key, item]) => [unpack(key), unpack(item)]));
    default:
      throw new SyntaxError(`the cached value has a part of the kind ${JSON.stringify(kind)}`);
  }
}

/** A field named `__proto__` stays a field. */
function mapFields(value: object, change: (field: unknown, name: string) => unknown): object {
  return Object.fromEntries(
    Object.entries(value).map(([name, field]) => [name, change(field, name)]),
  );
}
