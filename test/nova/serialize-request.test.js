import t from "tap";
import { parseRequest } from "#berth/nova/parse-request.ts";
import { serializeRequest } from "#berth/nova/serialize-request.ts";
import { buildNovaBody, CAPTURE_NAMES, loadCapture } from "../support/bodies.js";

/** Omits the fields that do not round-trip: a batch is replayed as a single VM, and a trait may be listed twice. */
const toComparable = ({ intentReason, batch, requiredTraits, forbiddenTraits, ...otherFields }) => ({
  ...otherFields,
  requiredTraits: [...new Set(requiredTraits)],
  forbiddenTraits: [...new Set(forbiddenTraits)],
});

t.test("each captured request survives a round trip, and its serialized form has no secrets", async (t) => {
  t.equal(CAPTURE_NAMES.length, 41);
  for (const name of CAPTURE_NAMES) {
    const request = parseRequest(loadCapture(name), () => false);
    const json = JSON.stringify(serializeRequest(request, ["h1"]));
    t.strictSame(toComparable(parseRequest(JSON.parse(json), () => false)), toComparable(request), name);
    t.notMatch(json, /transport_url|database_connection|auth_token/);
  }
});

t.test("a request that is too large or has Cortex's options is not serialized", async (t) => {
  const members = Array.from({ length: 101 }, (_, index) => index);
  for (const options of [
    { group: { policy: "affinity", members } },
    { bodyPatch: { options: { lock_reservations: true } } },
  ])
    t.equal(
      serializeRequest(
        parseRequest(buildNovaBody(["h1"], options), () => false),
        undefined,
      ),
      undefined,
    );
});
