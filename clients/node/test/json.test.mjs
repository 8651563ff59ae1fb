// A value comes back as it went in, or its load fails.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { it } from "node:test";
import { URL } from "node:url";
import { runInNewContext } from "node:vm";
import { CacheGuard, json } from "cacheguard";

/** What the loader's own caller gets, and then what a hit gives. */
async function throughCache(value, codec) {
  let loads = 0;
  const get = CacheGuard.inMemory().cached(
    () => "k",
    () => (loads++, value),
    { codec },
  );
  const both = [await get(), await get()];
  assert.equal(loads, 1);
  return both;
}

class Money {
  constructor(cents) {
    this.cents = cents;
  }
}

it("keeps what JSON alone would change", async () => {
  for (const part of [
    new Date(1_700_000_000_123),
    new Map([
      [7, new Set([1, "1", new Date(0)])],
      [{ id: 7 }, ["Date", "5"]],
    ]),
    [Infinity, -Infinity, NaN, -0, 2n ** 70n, undefined, null],
    { absent: undefined },
    Buffer.from([0, 255]),
    Uint8Array.of(0, 255),
    Object.assign(Object.create(null), { a: 1 }),
    JSON.parse('{"__proto__": {"admin": true}, "constructor": 1}'),
    "~1 \ud800",
  ]) {
    for (const value of [part, { rows: [part, part], at: new Date(5) }]) {
      assert.deepEqual(await throughCache(value), [value, value]);
    }
  }
  assert.ok(Number.isNaN((await throughCache(new Date(NaN)))[1].getTime()));
});

it("keeps the objects of another realm, as under Jest", async () => {
  const [, hit] = await throughCache(runInNewContext("({ at: [new Date(5)], ids: new Set([1]) })"));
  assert.deepEqual(hit, { at: [new Date(5)], ids: new Set([1]) });
});

it("stores plain data as plain JSON, and reads both stored forms", () => {
  const codec = json();
  assert.equal(codec.encode({ a: [1, "Date", null] }), '{"a":[1,"Date",null]}');
  assert.deepEqual(codec.decode(Buffer.from('["Date","5"]')), ["Date", "5"]);
  assert.deepEqual(codec.decode(Buffer.from('~1["Array",["Date","5"]]')), [new Date(5)]);
  assert.throws(() => codec.decode(Buffer.from('~1["Other"]')), /"Other"/);
});

it("names the field that it cannot keep, and the remedy", async () => {
  const loop = { next: {} };
  loop.next.next = loop;
  for (const [value, field] of [
    [{ items: [{ price: new Money(5) }] }, "value.items[0].price: an instance of Money"],
    [new Map([["home", new URL("file:///a")]]), "value.get('home'): an instance of URL"],
    [{ rows: new (class Rows extends Array {})() }, "value.rows: an instance of Rows"],
    [{ pattern: /a/ }, "value.pattern: an instance of RegExp"],
    [{ row: Promise.resolve() }, "value.row"],
    [{ save() {} }, "value.save, which is a function"],
    [[Symbol("s")], "value[0], which is a symbol"],
    [{ [Symbol("s")]: 1 }, "value[Symbol(s)]"],
    [Object.assign([1], { total: 9 }), "value.total"],
    [loop, "value.next.next, which contains itself"],
  ]) {
    await assert.rejects(throughCache(value), ({ message }) => {
      assert.ok(message.includes(field) && message.includes("codec"), message);
      return true;
    });
  }
});

it("keeps an instance that the check builds again", async () => {
  const codec = json((row) => ({ ...row, price: new Money(row.price.cents) }));
  const value = { price: new Money(5), at: new Date(5) };
  assert.deepEqual(await throughCache(value, codec), [value, value]);
  await assert.rejects(throughCache({ ...value, tax: new Money(1) }, codec), /value\.tax/);
});
