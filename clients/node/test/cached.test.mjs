// Cached functions and their keys.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { it } from "node:test";
import { CacheGuard, cacheKey } from "cacheguard";

it("leaves ordinary ids and text as they are, and encodes the rest", () => {
  const id = new (class Id {
    toString = () => "65f1";
  })();
  for (const [key, wanted] of [
    [cacheKey`p:${7}:${"7"}:${7n}:${-1.5}:${id}`, "p:7:7:7:-1.5:65f1"],
    [cacheKey`q:${"50% off é-a_b"}`, "q:50% off é-a_b"],
    [cacheKey`doc:${"a:b"}:${"%3a"}`, "doc:a%3Ab:%253a"],
    [cacheKey`${"a-b"}-${"c-d/"}/${"e-f/"}`, "a%2Db-c%2Dd%2F/e-f%2F"],
    [cacheKey`${"→"}a→${"]"}]${"x"}`, "%E2%86%92a→%5D]x"],
    [cacheKey`${null}:${undefined}:${true}:${false}`, "null:undefined:true:false"],
    [cacheKey`${"null"}:${"undefined"}:${"true"}:${"false"}`, "%6Eull:%75ndefined:%74rue:%66alse"],
    [cacheKey`at:${new Date(5)}`, "at:1970-01-01T00%3A00%3A00.005Z"],
  ]) {
    assert.equal(key, wanted);
  }
});

it("gives different calls different keys", () => {
  const parts = ["", "a", ":", "-", "%", "3A", "2D", "25", "n", "ull"];
  const fields = [null, true, ...new Set(parts.flatMap((a) => parts.map((b) => a + b)))];
  for (const build of [
    (a, b) => cacheKey`k:${a}:${b}`,
    (a, b) => cacheKey`k:${a}-${b}`,
    (a, b) => cacheKey`k:${a}3A-${b}`,
    (a, b) => cacheKey`k:${a}n${b}`,
  ]) {
    const keys = fields.flatMap((a) => fields.map((b) => build(a, b)));
    assert.equal(new Set(keys).size, keys.length);
  }
});

it("refuses a field with no stable text, and a template that does not part its fields", () => {
  const unstable = [{}, Object.create(null), new Set(), [1], Buffer.of(255), () => 1, Symbol()];
  for (const field of unstable)
    assert.throws(() => cacheKey`k:${field}`, /field 1 .* name a field/);
  assert.throws(() => cacheKey`k:${"\ud800"}`, /well-formed/);
  assert.throws(() => cacheKey`k:${1}${2}`, /fields 1 and 2/);
  assert.throws(() => cacheKey`k:${1}a%${2}`, /fields 1 and 2/);
  assert.throws(() => cacheKey("k:1"), /template tag/);
});

it("refuses a hand-built key or tag that was made from a whole object", async () => {
  const guard = CacheGuard.inMemory();
  const [name, load] = [(user) => `user:${user}`, (user) => user];
  await assert.rejects(guard.cached(name, load)({ id: 1 }), /name a field/);
  const tagged = guard.cached(() => "k", load, { tags: (user) => [name(user)] });
  await assert.rejects(tagged({ id: 1 }), /name a field/);
  assert.equal(await guard.cached(name, load)("[object Object]"), "[object Object]");
});

it("gives a call's key, and invalidates it", async () => {
  let loads = 0;
  const get = CacheGuard.inMemory().cached(
    (team, name) => cacheKey`doc:${team}:${name}`,
    () => ++loads,
  );
  assert.equal(get.key("a:b", "c"), "doc:a%3Ab:c");
  assert.deepEqual([await get("a:b", "c"), await get("a", "b:c")], [1, 2]);
  await get.invalidate("a:b", "c");
  assert.deepEqual([await get("a:b", "c"), await get("a", "b:c")], [3, 2]);
});

it("wraps a method that uses this", async () => {
  class Shop {
    constructor(tenant) {
      this.tenant = tenant;
    }
    find(id) {
      return `${this.tenant} ${id}`;
    }
  }
  Shop.prototype.find = CacheGuard.inMemory().cached(function (id) {
    return cacheKey`${this.tenant.toLowerCase()}:${id}`;
  }, Shop.prototype.find);
  const [a, b] = [new Shop("A"), new Shop("B")];
  assert.deepEqual([await a.find(1), await b.find(1)], ["A 1", "B 1"]);
  a.tenant = "a";
  assert.equal(await a.find(1), "A 1");
  await a.find.invalidate.call(a, 1);
  assert.equal(await a.find(1), "a 1");
  assert.throws(() => a.find.key(1), /undefined \(reading 'tenant'\)/);
});

it("takes each call's age from its arguments", async () => {
  const get = CacheGuard.inMemory().cached(
    () => "k",
    (row) => row,
    { ageMs: (_, ageMs) => ageMs },
  );
  await get.invalidate();
  assert.deepEqual(
    [await get("old", 60_000), await get("new"), await get()],
    ["old", "new", "new"],
  );
});
