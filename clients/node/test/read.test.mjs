// The rules of one read, with no server and no clock.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { it } from "node:test";
import { Read } from "../dist/read.js";

/** A reply for a key. A token is the key's name in capitals. */
function says(key, status, more = {}) {
  const detail = { load: key.toUpperCase(), refresh: key.toUpperCase(), busy: "40" }[status] ?? "";
  const value = more.value === undefined ? null : Buffer.from(more.value);
  return { key, status, detail, freshMs: -1, tags: [], epoch: 1, ...more, value };
}
const loaded = (key) => ({ key, status: "found", found: { value: "row", outcome: "load" } });
const fails = (key, status, error = new Error(status)) => ({ key, status, error });
const cold = (...keys) => keys.map((key) => says(key, "ask"));

function describe(action) {
  const subject = action.keys ?? action.leases?.map(({ key }) => key) ?? [action.key ?? action.ms];
  const within = action.within && `within ${action.within}`;
  return [action.do, ...subject, within, action.waits && "and wait"].filter(Boolean).join(" ");
}

/** Each line of the story is an action that the read must take, and what comes of it. */
function play(keys, story, plan = {}) {
  const decode = (bytes) => (String(bytes) === "bad" ? assert.fail("bad") : bytes && String(bytes));
  const read = new Read({ keys, decode, ...plan });
  const steps = read.steps();
  let step = steps.next();
  for (const [wanted, ...events] of story) {
    assert.equal(step.value && describe(step.value), wanted);
    step = steps.next(events);
  }
  assert.equal(step.value && describe(step.value), undefined);
  const outcomes = keys.map((key) => read.found.get(key)?.outcome);
  return read.failure ? read.failure.error.message : outcomes.join();
}

it("needs one look for a hit, a null or a rejection", () => {
  const look = [
    "look a b c",
    says("a", "hit", { value: "v" }),
    says("b", "null"),
    says("c", "reject"),
  ];
  assert.equal(play(["a", "b", "c"], [look]), "hit,null,rejected");
});

it("takes its turn before it asks for a token", () => {
  const story = [
    ["look a", ...cold("a")],
    ["take turn"],
    ["ask a and wait", says("a", "load")],
    ["load a", loaded("a")],
  ];
  assert.equal(play(["a"], story), "load");
});

it("begins with CG.GET if it expects a miss, and looks after all if that is refused", () => {
  const plan = { expectsMiss: true };
  const miss = [
    ["ask a and wait", says("a", "load")],
    ["load a", loaded("a")],
  ];
  assert.equal(play(["a"], miss, plan), "load");
  const refused = [
    ["ask a and wait", fails("a", "offline")],
    ["look a", says("a", "hit", { value: "v" })],
  ];
  assert.equal(play(["a"], refused, plan), "hit");
});

it("pauses for longer and longer while it has no inbox, up to what busy says", () => {
  const tries = [2, 4, 8, 16, 32, 40, 40].flatMap((ms) => [
    ["ask a and wait", says("a", "busy", { epoch: undefined })],
    [`pause ${ms}`],
  ]);
  const story = [
    ["look a", ...cold("a")],
    ["take turn"],
    ...tries,
    ["ask a and wait", says("a", "null")],
  ];
  assert.equal(play(["a"], story), "null");
});

it("loads what it holds before it waits for a busy key", () => {
  const story = [
    ["look a b c", ...cold("a", "b", "c")],
    ["take turn"],
    ["ask a b c", says("a", "busy"), says("b", "load", { placed: true }), says("c", "load")],
    ["load b c", loaded("b"), loaded("c")],
    ["ask a and wait", says("a", "hit", { value: "v" })],
  ];
  assert.equal(play(["a", "b", "c"], story), "hit,load,load");
});

it("keeps a page in one query when it has had to wait for its place", () => {
  const story = [
    ["look a b", ...cold("a", "b")],
    ["take turn"],
    ["ask a b", says("a", "busy"), says("b", "busy")],
    ["ask a and wait", says("a", "load", { placed: true })],
    ["ask b within A", says("b", "load")],
    ["load a b", loaded("a"), loaded("b")],
  ];
  assert.equal(play(["a", "b"], story), "load,load");
});

it("gives back all but one of the places that a page takes on a cluster", () => {
  const story = [
    ["look a b c", ...cold("a", "b", "c")],
    ["take turn"],
    ["ask a", says("a", "busy")],
    ["ask b c", says("b", "load", { placed: true }), says("c", "load", { placed: true })],
    ["release c"],
    ["ask c a within B", says("c", "load"), says("a", "load")],
    ["load b c a", ...["b", "c", "a"].map(loaded)],
  ];
  assert.equal(play(["a", "b", "c"], story, { isCluster: true }), "load,load,load");
});

it("uses the other keys' tokens before it fails for one key", () => {
  const story = [
    ["look a b", ...cold("a", "b")],
    ["take turn"],
    ["ask a b", fails("a", "error"), says("b", "load")],
    ["load b", loaded("b")],
  ];
  assert.equal(play(["a", "b"], story), "error");
});

it("keeps the old value if the database fails, but not for the loader's own error", () => {
  const start = [
    ["look a", ...cold("a")],
    ["take turn"],
    ["ask a and wait", says("a", "refresh", { value: "old" })],
  ];
  const failed = ["load a", fails("a", "the database failed")];
  assert.equal(play(["a"], [...start, failed, ["report"]]), "stale");
  assert.equal(play(["a"], [...start, ["load a", fails("a", "error")]]), "error");
  assert.equal(play(["a"], [...start, ["refresh later a"]], { refreshesLater: true }), "stale");
});

it("serves what came with ask while writes are refused, and falls back for the rest", () => {
  const story = [
    ["look a b", says("a", "ask", { value: "old" }), ...cold("b")],
    ["take turn"],
    ["ask a b", fails("a", "offline"), fails("b", "offline")],
    ["fall back b", loaded("b")],
  ];
  assert.equal(play(["a", "b"], story), "stale,load");
});

it("deletes an undecodable value only with a token, and gives up if it comes back", () => {
  const bad = (status) => says("a", status, { value: "bad" });
  const story = [
    ["look a", bad("hit")],
    ["take turn"],
    ["ask a and wait", bad("hit")],
    ["pause 20"],
    ["ask a and wait", bad("refresh")],
    ["delete undecodable a"],
    ["release a"],
    ["ask a and wait", bad("hit")],
  ];
  assert.equal(play(["a"], story), "bad");
});
