// The fixtures are what earlier versions stored. Never edit one: add a fixture when the stored format gains a key.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as yaml from "js-yaml";
import t from "tap";
import { createResources } from "#berth/domain/resources.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { serializeReservation, serializeStatus } from "#berth/manifests/serialize-reservation.ts";
import { readStateFiles } from "#berth/store/memory/state-files.ts";

const getFixturePath = (version) => join(import.meta.dirname, `../fixtures/stored-${version}.yaml`);

const loadReservations = (version) =>
  readStateFiles(getFixturePath(version))
    .filter(({ kind }) => kind === "Reservation")
    .map(parseReservation);

for (const version of ["0.1", "0.2"]) {
  t.test(`the Reservations in stored-${version}.yaml parse and serialize back unchanged`, async (t) => {
    const reservations = loadReservations(version);
    const storedManifests = yaml.loadAll(readFileSync(getFixturePath(version), "utf8"), { schema: yaml.CORE_SCHEMA });
    t.equal(reservations.length, 3);
    for (const [index, reservation] of reservations.entries()) {
      const manifest = { ...serializeReservation(reservation), status: serializeStatus(reservation) };
      t.equal(reservation.parseError, undefined, `${reservation.name} has no parse error`);
      t.strictSame(JSON.parse(JSON.stringify(manifest)), storedManifests[index], reservation.name);
    }
  });
}

t.test("the JSON annotations in stored-0.2.yaml parse into the expected fields", async (t) => {
  const [, { booking, amendment }, { evacuees, uncheckedGrowth }] = loadReservations("0.2");
  const firstEvacuee = [
    "9b2e7c41-5d0a-4f68-b3c7-1e4a6d8f2c05",
    { size: createResources(4, 16 * 1024), createdAt: Date.parse("2029-12-30T00:00:00Z") },
  ];
  const secondEvacuee = [
    "c47d1f08-92b6-4e3a-a5d1-7f0b3e9c6a24",
    { size: createResources(8, 32 * 1024), createdAt: Date.parse("2029-12-31T00:00:00Z") },
  ];
  t.strictSame(booking, { id: "3f9c01ab", firstSlot: "acme-2030-0" });
  t.strictSame(amendment, {
    count: 12,
    start: Date.parse("2029-02-01T00:00:00Z"),
    end: Date.parse("2032-01-01T00:00:00Z"),
  });
  t.strictSame(evacuees, new Map([firstEvacuee, secondEvacuee]));
  t.strictSame(uncheckedGrowth, { size: createResources(32, 512 * 1024), evacuees: new Map([firstEvacuee]) });
});
