import t from "tap";
import { parseRequest } from "#berth/nova/parse-request.ts";
import { buildNovaBody, CAPTURE_NAMES, loadCapture } from "../support/bodies.js";

t.test("the intent of every captured body is inferred correctly", async (t) => {
  const intentsByPrefix = {
    evacuate: "evacuate",
    live: "live_migration",
    cold: "resize",
    resize: "resize",
    rebuild: "rebuild",
    unshelve: "unshelve",
  };
  t.equal(CAPTURE_NAMES.length, 41);
  for (const name of CAPTURE_NAMES)
    t.equal(parseRequest(loadCapture(name), () => false).intent, intentsByPrefix[name.split("_")[0]] ?? "create", name);
});

t.test("hints are trusted only if a tenant cannot have set them", async (t) => {
  const getIntent = (options, isVmReported = false) =>
    parseRequest(buildNovaBody([], options), () => isVmReported).intent;
  const hints = { _nova_check_type: "evacuate" };
  t.equal(getIntent({ hints }), "create");
  t.equal(getIntent({ hints, bodyPatch: { options: {} } }), "evacuate");
  t.equal(getIntent({}, true), "unshelve");
  t.equal(
    getIntent({ capture: "evacuate", hints: { _nova_check_type: ["live_migrate"], source_host: ["other"] } }),
    "evacuate",
  );
  t.equal(getIntent({ capture: "resize_same_host_allowed", hints: { volume_sizes: null } }), "resize");
  t.equal(
    parseRequest(loadCapture("evacuate_multi_created"), () => true).batch,
    undefined,
    "a later move is not part of a batch",
  );
});
