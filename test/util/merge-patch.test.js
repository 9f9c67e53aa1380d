import { deepStrictEqual } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { applyMergePatch, createMergePatch } from "#berth/util/merge-patch.ts";
import { assertProperty } from "../support/property.js";

t.test("applying createMergePatch(before, after) to before produces after", async (t) => {
  const { tree } = fc.letrec((tie) => ({
    tree: fc.dictionary(
      fc.constantFrom("a", "b", "c", "constructor"),
      fc.oneof({ maxDepth: 3 }, fc.nat(2), fc.array(fc.nat(1)), tie("tree")),
      { noNullPrototype: true },
    ),
  }));
  const property = fc.property(tree, tree, (before, after) =>
    deepStrictEqual(applyMergePatch(before, createMergePatch(before, after) ?? {}), after),
  );
  await assertProperty(t, property, 1000);
});
