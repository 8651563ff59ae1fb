import type { Argument } from "./adapter.js";

/** The key's cluster slot: the CRC-16 of its hash tag, or of all of it. Neither client exports it. */
export function slotOf(key: Argument): number {
  let bytes = typeof key === "string" ? Buffer.from(key) : key;
  const open = bytes.indexOf("{");
  const close = open < 0 ? -1 : bytes.indexOf("}", open);
  if (close > open + 1) bytes = bytes.subarray(open + 1, close);

  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return crc % 16384;
}
