// What node-redis can do without this library.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { it } from "node:test";
import { createClient, RESP_TYPES } from "redis";
import { startServer, waitUntil } from "./server.mjs";

const cache = await startServer();

async function connect(t, options) {
  const client = await createClient({
    socket: { path: cache.path },
    ...options,
  }).connect();
  t.after(() => client.destroy());
  return client;
}

for (const RESP of [2, 3]) {
  it(`client.bf works unchanged in RESP${RESP}`, async (t) => {
    const { bf } = await connect(t, { RESP });
    assert.equal(await bf.reserve("f", 0.0001, 1000, { EXPANSION: 4 }), "OK");
    assert.deepEqual([await bf.add("f", "a"), await bf.add("f", "a")], [true, false]);
    assert.deepEqual(await bf.mAdd("f", ["a", "b"]), [false, true]);
    assert.deepEqual(await bf.insert("f", ["b", "c"], { NOCREATE: true }), [false, true]);
    assert.deepEqual([await bf.exists("f", "a"), await bf.exists("f", "z")], [true, false]);
    assert.deepEqual(await bf.mExists("f", ["c", "z"]), [true, false]);
    assert.equal(await bf.card("f"), 3);
    const { Size, ...info } = await bf.info("f");
    assert.ok(Size > 0);
    assert.deepEqual(info, {
      Capacity: 1000,
      "Number of filters": 1,
      "Number of items inserted": 3,
      "Expansion rate": 4,
    });
  });

  it(`client.bf copies a filter by scanDump and loadChunk in RESP${RESP}`, async (t) => {
    const { bf } = (await connect(t, { RESP })).withTypeMapping({
      [RESP_TYPES.BLOB_STRING]: Buffer,
    });
    const items = Array.from({ length: 500 }, (_, n) => String(n));
    await bf.mAdd("f", items);
    for (
      let part = await bf.scanDump("f", 0);
      part.iterator;
      part = await bf.scanDump("f", part.iterator)
    ) {
      await bf.loadChunk("copy", part.iterator, part.chunk);
    }
    assert.deepEqual(await bf.mExists("copy", items), Array(500).fill(true));
  });
}

it("client-side caching keeps a reply of CG.PEEK until a fill or a delete", async (t) => {
  const peek = {
    CACHEABLE: true,
    parseCommand(parser, key) {
      parser.push("CG.PEEK");
      parser.pushKey(key);
    },
    transformReply: (reply) => reply,
  };
  const client = await connect(t, {
    modules: { cg: { peek } },
    clientSideCache: { maxEntries: 10 },
  });
  async function assertCaches(value) {
    await waitUntil(async () => (await client.cg.peek("k")) === value);
    const sent = await cache.count("CG.PEEK");
    assert.equal(await client.cg.peek("k"), value);
    assert.equal(await cache.count("CG.PEEK"), sent);
  }

  const token = await cache.lease("k");
  await assertCaches(null);
  await cache.client.call("CG.FILL", "k", token, "v");
  await assertCaches("v");
  await cache.client.call("CG.DEL", "k");
  await assertCaches(null);
});
