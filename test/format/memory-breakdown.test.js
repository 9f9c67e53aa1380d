import { strictEqual } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { GIB, MIB } from "#berth/domain/resources.ts";
import { formatMemoryBreakdown } from "#berth/format/memory-breakdown.ts";
import { assertProperty } from "../support/property.js";

t.test(
  "the formatted values sum to the capacity, and the free value does not depend on how usage is split",
  async (t) => {
    const bytesArbitrary = fc.integer({ min: 0, max: 2 ** 28 }).map((mebibytes) => mebibytes * MIB);
    const parseHundredths = (text) => Math.round(100 * Number.parseFloat(text));
    const property = fc.property(
      bytesArbitrary,
      fc.array(bytesArbitrary, { minLength: 1, maxLength: 4 }),
      (capacity, usedAmounts) => {
        const free = usedAmounts.reduce((remainder, bytes) => remainder - bytes, capacity);
        const breakdown = formatMemoryBreakdown(capacity, free, usedAmounts);
        strictEqual(
          [breakdown.free, ...breakdown.used].reduce((sum, text) => sum + parseHundredths(text), 0),
          parseHundredths(breakdown.capacity),
        );
        strictEqual(breakdown.free, formatMemoryBreakdown(capacity, free).free);
      },
    );
    await assertProperty(t, property, 500);
    t.strictSame(formatMemoryBreakdown(2048 * GIB, 511.5 * GIB, [1536 * GIB, 512 * MIB, 0]), {
      capacity: "2048 GiB",
      free: "511.5 GiB",
      used: ["1536 GiB", "0.5 GiB", "0 GiB"],
    });
  },
);
