import { deepStrictEqual, ok } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { parseCommitment } from "#berth/manifests/commitment.ts";
import { createSpecPatch, parseCommitmentSpec, serializeCommitmentSpec } from "#berth/manifests/commitment-spec.ts";
import { applyMergePatch } from "#berth/util/merge-patch.ts";
import { buildPoolSpec, buildSpec } from "../support/commitments.js";
import { assertProperty } from "../support/property.js";

const toOptional = (arbitrary) => fc.option(arbitrary, { nil: undefined });
const nameArbitrary = fc.stringMatching(/^[\w*?][\w*? /]{0,8}[\w*?]$/);
const countArbitrary = fc.integer({ min: 1, max: 10_000 });
const sizeArbitrary = fc.record(
  { cpu: fc.integer({ min: 1, max: 10 ** 9 }), memory: fc.integer({ min: 2 ** 26, max: 2 ** 50 }) },
  { noNullPrototype: true },
);
const createTimeArbitrary = (min, max) => toOptional(fc.integer({ min, max }).map((seconds) => seconds * 1000));
const createRecordArbitrary = (fields) => fc.record(fields, { noNullPrototype: true });

const specArbitrary = createRecordArbitrary({
  project: nameArbitrary,
  zone: nameArbitrary,
  domainId: toOptional(nameArbitrary),
  shape: fc.oneof(
    createRecordArbitrary({ type: fc.constant("flavor"), count: countArbitrary, flavor: nameArbitrary }),
    createRecordArbitrary({
      type: fc.constant("resources"),
      count: countArbitrary,
      size: sizeArbitrary,
      resourceGroup: nameArbitrary,
    }),
    createRecordArbitrary({
      type: fc.constant("pool"),
      flavorPatterns: fc.uniqueArray(nameArbitrary, { minLength: 1, maxLength: 3 }).map((patterns) => patterns.sort()),
      total: sizeArbitrary,
    }),
  ),
  start: createTimeArbitrary(0, 2e9),
  end: createTimeArbitrary(2e9 + 1, 25e10),
  maxPerHost: toOptional(countArbitrary),
});

t.test("a spec survives serialization, and the patch from any other spec", (t) =>
  assertProperty(
    t,
    fc.property(specArbitrary, specArbitrary, (before, after) => {
      const storedJson = JSON.parse(JSON.stringify(serializeCommitmentSpec(before)));
      deepStrictEqual(parseCommitmentSpec(storedJson), before);
      for (const knownSpec of [before, undefined])
        deepStrictEqual(
          parseCommitmentSpec(applyMergePatch(storedJson, createSpecPatch(knownSpec, after) ?? {})),
          after,
        );
    }),
    500,
  ),
);

t.test("a Commitment with any value in any field has either a spec or a parseError", (t) => {
  const fieldArbitrary = fc.constantFrom(
    ...Object.keys({ ...buildSpec(1), ...buildPoolSpec(1) }),
    "start",
    "end",
    "flavor",
    "maxPerHost",
  );
  const property = fc.property(
    fc.constantFrom(buildSpec(1), buildPoolSpec(1)),
    fieldArbitrary,
    fc.jsonValue(),
    fc.jsonValue(),
    (spec, field, value, status) => {
      const commitment = parseCommitment({ metadata: { name: "acme" }, spec: { ...spec, [field]: value }, status });
      ok(
        commitment.spec
          ? !commitment.parseError
          : /missing|must|not both|known field|has a|is less|is a|is in/.test(commitment.parseError),
        commitment.parseError,
      );
    },
  );
  return assertProperty(t, property, 2000);
});
