/** How old a caller's view of the database is. Points in time are those of `performance.now()`. */

import { checkAge } from "./options.js";

/** When the view of a call that starts now began, if it has an age. */
export function viewOf(ageMs: number | undefined): number | undefined {
  if (ageMs === undefined) return undefined;
  checkAge(ageMs);
  return performance.now() - ageMs;
}

export function olderView(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined || b === undefined ? (a ?? b) : Math.min(a, b);
}

/** The AGE of a write that is sent, or whose token came, at `now`. */
export function ageArguments(viewBegan: number | undefined, now: number): string[] {
  if (viewBegan === undefined) return [];
  const microseconds = Math.max(1, Math.ceil((now - viewBegan) * 1000));
  return ["AGE", (microseconds / 1000).toFixed(3)];
}
