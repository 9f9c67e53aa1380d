import * as fc from "fast-check";
import t from "tap";
import { belongsToCall, buildHoldName } from "#berth/domain/object-names.ts";
import { parseQuantity, toQuantities } from "#berth/domain/quantity.ts";
import { GIB } from "#berth/domain/resources.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { buildCommittedSlot, buildFailoverSlot, buildHold, buildHost, toUuid } from "../support/manifests.js";
import { assertProperty } from "../support/property.js";

const assertForAll = (t, ...args) => assertProperty(t, fc.property(...args), 1000);

t.test("Kubernetes quantities are parsed exactly, and round-trip through toQuantities", async (t) => {
  const bytesByQuantity = {
    "32Gi": 32 * GIB,
    "1.5Ti": 1536 * GIB,
    "1e9": 1e9,
    "1E3": 1000,
    "1G": 1e9,
    "+1k": 1000,
    ".5Ki": 512,
    "1.": 1,
    "1500m": 2,
    "0.1Mi": 104858,
  };
  for (const [text, bytes] of Object.entries(bytesByQuantity)) t.equal(parseQuantity(text, "memory"), bytes, text);
  for (const [value, millicores] of [
    ["500m", 500],
    [0.1, 100],
    [8, 8000],
    ["1.1", 1100],
    ["1n", 1],
  ])
    t.equal(parseQuantity(value, "cpu"), millicores, String(value));
  for (const value of ["", ".", "Gi", "1 Gi", "1GB", "1gi", "1K", "-1", "1e99", "1Ei", "0x10", null, [1]])
    t.equal(parseQuantity(value, "memory"), undefined, JSON.stringify(value));
  const amountArbitrary = fc.tuple(fc.nat(), fc.nat(20)).map(([digits, shift]) => digits * 2 ** shift);
  await assertForAll(t, amountArbitrary, amountArbitrary, (cpu, bytes) => {
    const quantities = toQuantities({ cpu, memory: bytes });
    return parseQuantity(quantities.cpu, "cpu") === cpu && parseQuantity(quantities.memory, "memory") === bytes;
  });
});

t.test("a hold name is a valid object name, and is unique per VM and host", async (t) => {
  const nameArbitrary = fc.oneof(
    fc.string({ unit: "binary", maxLength: 300 }),
    fc.constantFrom("a", "A", "a-b", "b", toUuid(1)),
  );
  await assertForAll(t, nameArbitrary, nameArbitrary, nameArbitrary, nameArbitrary, (vm, host, otherVm, otherHost) => {
    const name = buildHoldName(vm, host, "0123abcd", "456789zzzzzz");
    const isValid =
      name.length <= 253 && name.split(".").every((label) => /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(label));
    return (
      isValid &&
      belongsToCall(name, "0123abcd") &&
      (name !== buildHoldName(otherVm, otherHost, "0123abcd", "456789zzzzzz") || (vm === otherVm && host === otherHost))
    );
  });
});

t.test("a corrupted field never makes a parser throw or return a negative size", async (t) => {
  const listFieldPaths = (value) =>
    typeof value === "object" && value
      ? Object.entries(value).flatMap(([key, child]) => [[key], ...listFieldPaths(child).map((path) => [key, ...path])])
      : [];
  const manifests = [
    buildHost("h", { vms: { 1: 1 } }),
    buildCommittedSlot("c", "h", 4, { allocations: { 1: 1 }, observedVmHosts: { 1: "h" } }),
    buildFailoverSlot("f", "h", 1, { 1: "h" }),
    buildHold("i", "h", 1, 1),
  ];
  const fieldArbitrary = fc.constantFrom(
    ...manifests.flatMap((manifest) => listFieldPaths(manifest).map((path) => [manifest, path])),
  );
  await assertForAll(
    t,
    fieldArbitrary,
    fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.constantFrom("-1", "1e99")),
    ([manifest, path], value) => {
      const corruptedManifest = structuredClone(manifest);
      path.slice(0, -1).reduce((parent, key) => parent[key], corruptedManifest)[path.at(-1)] = value;
      const parsed =
        manifest.kind === "Hypervisor" ? parseHypervisor(corruptedManifest) : parseReservation(corruptedManifest);
      return Object.values(parsed?.size ?? parsed?.allocated ?? {}).every((amount) => amount >= 0);
    },
  );
});
