import { equal } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { matchesGlob } from "#berth/util/glob.ts";
import { assertProperty } from "../support/property.js";

t.test("a glob matches what the equivalent backtracking expression matches", (t) => {
  const createTextArbitrary = (characters) => fc.string({ unit: fc.constantFrom(...characters), maxLength: 8 });
  const property = fc.property(createTextArbitrary("a1.\n"), createTextArbitrary("a1.**?"), (text, glob) => {
    const source = glob.replaceAll(".", "\\.").replaceAll("?", ".").replaceAll("*", ".*");
    equal(matchesGlob(text, glob), new RegExp(`^${source}$`, "s").test(text));
  });
  return assertProperty(t, property, 5000);
});

t.test("a glob with many wildcards does not backtrack exponentially", async (t) => {
  t.notOk(matchesGlob("a".repeat(255), `${"*a".repeat(100)}*b`));
});
