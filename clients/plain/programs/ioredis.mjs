// A shop on ioredis, whose requests all share one connection.
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { Redis } from "ioredis";

const cache = new Redis(Number(process.env.REDIS_PORT), "127.0.0.1");

/** @param {string} id */
function query(id) {
  const database = connect(Number(process.env.DATABASE_PORT), "127.0.0.1");
  database.write(`${id}\n`);
  return text(database);
}

/** @type {Record<string, (id: string) => Promise<string>>} */
const actions = {
  async read(id) {
    const cached = await cache.get(`product:${id}`);
    if (cached !== null) return cached;
    const row = await query(id);
    if (row) await cache.set(`product:${id}`, row, "EX", 600);
    return row;
  },
  async read_twice(id) {
    return (await cache.get(`product:${id}`)) ?? actions.read(id);
  },
  async delete(id) {
    await cache.del(`product:${id}`);
    return "";
  },
};

await cache.ping();
console.log("ready");
for await (const line of createInterface(process.stdin)) {
  const [number, action, id] = line.split(" ");
  actions[action](id)
    .catch((error) => `error: ${error}`)
    .then((row) => console.log(`${number} ${row}`));
}
cache.disconnect();
