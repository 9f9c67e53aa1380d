import t from "tap";
import { readStateFiles } from "#berth/store/memory/state-files.ts";
import { toTimestamp } from "#berth/util/time.ts";
import { bookCommitment, buildSpec, crashAtEachWrite, getCommitments, getStates } from "../../support/commitments.js";
import { buildCommittedSlot, buildHost, buildList, getTimestampAt } from "../../support/manifests.js";
import { writeScratchFile } from "../../support/process.js";
import { TestCluster } from "../../support/test-cluster.js";

const STORED_SLOTS = readStateFiles(`${import.meta.dirname}/../../fixtures/interrupted-commitments-0.2.yaml`);
const HOSTS = [...new Set(STORED_SLOTS.map(({ spec }) => spec.targetHost))].map((name) => buildHost(name));
const EXPECTED_STATES = { amended: "active 3", committed: "active 3", complete: "active 2", grown: "active 1" };

const createFollower = (manifests = STORED_SLOTS) => TestCluster.create([...HOSTS, ...manifests], { reconcile: false });

function startLeading({ replica }) {
  replica.leadership.isLeader = true;
  replica.controllerManager.startOrStop();
}

const describeState = (cluster) => ({
  states: getStates(cluster),
  ends: getCommitments(cluster).map(({ end }) => end),
  slots: cluster
    .getReservations("committed")
    .map(({ name, targetHost, end, commitment, commitmentUid, booking, amendment }) => {
      const isMigrated = commitmentUid === cluster.ledger.getCommitment(commitment)?.uid && !booking && !amendment;
      return `${name} ${targetHost} ${end && toTimestamp(end)} ${isMigrated}`;
    })
    .sort(),
});

t.test(
  "the slots of 3c223eb become Commitments, wherever that release stopped and wherever this one crashes",
  async (t) => {
    const end = getTimestampAt(86_400);
    t.strictSame(await crashAtEachWrite({ createCluster: createFollower, startChange: startLeading, describeState }), [
      {
        states: EXPECTED_STATES,
        ends: [end, undefined, end, undefined],
        slots: [
          ...[1, 2, 3].map((number) => `amended-${number} amended-host ${end} true`),
          ...[1, 2, 3].map((number) => `committed-${number} committed-host undefined true`),
          ...[1, 2].map((number) => `complete-${number} complete-host ${end} true`),
          "grown-1 grown-host undefined true",
        ],
      },
    ]);
  },
);

t.test("an interrupted extension is completed even after the old end", async (t) => {
  const cluster = await createFollower();
  await cluster.advanceSeconds(7200);
  startLeading(cluster);
  await cluster.advanceSeconds(5);
  t.strictSame(getStates(cluster), EXPECTED_STATES);
});

t.test("a contract that has expired is listed as ended, and its slots are deleted", async (t) => {
  const cluster = await createFollower(STORED_SLOTS.filter(({ metadata }) => metadata.name.startsWith("complete")));
  await cluster.advanceSeconds(100_000);
  t.strictSame(getStates(cluster), { complete: "ended 0" }, "before the migration");
  startLeading(cluster);
  await cluster.advanceSeconds(5);
  t.strictSame(
    { states: getStates(cluster), slots: cluster.getReservations("committed") },
    { states: { complete: "ended 0" }, slots: [] },
  );
});

t.test("slots that share a label and differ in size or dates stay as they are", async (t) => {
  const metadata = { labels: { "berth/commitment": "mixed" } };
  for (const [size, spec] of [
    [8, {}],
    [4, { endTime: getTimestampAt(86_400) }],
  ]) {
    const slots = [
      buildCommittedSlot("one", "a", 4, { metadata }),
      buildCommittedSlot("two", "a", size, { metadata, spec }),
    ];
    const cluster = await TestCluster.create([buildHost("a"), ...slots]);
    await cluster.advanceSeconds(5);
    t.strictSame(
      { states: getStates(cluster), storedCount: cluster.store.list("Commitment").size },
      { states: { mixed: "active 2" }, storedCount: 0 },
    );
  }
});

t.test("a snapshot without Commitments keeps the slots that name one", async (t) => {
  const source = await TestCluster.create([buildHost("a")]);
  await bookCommitment(source, buildSpec(2, { maxPerHost: 2 }));
  const listManifests = (...kinds) => buildList(kinds.flatMap((kind) => [...source.store.list(kind).values()]));
  for (const kinds of [
    ["Hypervisor", "Reservation"],
    ["Hypervisor", "Reservation", "Commitment"],
  ]) {
    const cluster = await TestCluster.create(readStateFiles(writeScratchFile(JSON.stringify(listManifests(...kinds)))));
    await cluster.advanceSeconds(5);
    t.strictSame(getCommitments(cluster), getCommitments(source), kinds.join());
  }
});
