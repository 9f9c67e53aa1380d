// Builds scheduling request bodies by patching bodies that were captured from a real Nova.
import { readdirSync, readFileSync } from "node:fs";
import { CORE, MIB } from "#berth/domain/resources.ts";
import { NOVA_DATA_KEY } from "#berth/nova/body-schema.ts";
import { applyMergePatch } from "#berth/util/merge-patch.ts";
import { OTHER_PROJECT, RESOURCE_GROUP, rejectUnknownOptions, toSize, toUuid } from "./manifests.js";

const CAPTURE_DIRECTORY = new URL("../fixtures/nova/", import.meta.url);
const CAPTURE_TEXTS = new Map(
  readdirSync(CAPTURE_DIRECTORY)
    .filter((name) => name.endsWith(".json"))
    .map((name) => [name.slice(0, -5), readFileSync(new URL(name, CAPTURE_DIRECTORY), "utf8")]),
);

export const CAPTURE_NAMES = [...CAPTURE_TEXTS.keys()];
export const loadCapture = (name) => JSON.parse(CAPTURE_TEXTS.get(name));

const toNovaObject = (data) => data && { [NOVA_DATA_KEY]: data };

/** `capture` is the name of the capture to patch, and `sourceHost` is the source host of a move. */
export function buildNovaBody(hosts, options = {}) {
  const {
    capture = "create",
    vm = 999,
    size = 4,
    project = OTHER_PROJECT,
    zone = "az-a",
    sourceHost = "h0",
    weights = {},
    extraSpecs,
    image,
    hints,
    destination,
    group,
    batch,
    flavor,
    specPatch,
    bodyPatch,
    ...unknownOptions
  } = options;
  rejectUnknownOptions(unknownOptions);
  const capturedBody = JSON.parse(CAPTURE_TEXTS.get(capture).replaceAll('"node001"', JSON.stringify(sourceHost)));
  const { cpu, memory } = toSize(size);
  const requestSpecPatch = {
    instance_uuid: toUuid(vm),
    project_id: project,
    availability_zone: zone,
    ...(batch && { id: 1000 + batch.first }),
    num_instances: batch?.size,
    pci_requests: toNovaObject({ instance_uuid: toUuid(batch?.first ?? vm) }),
    flavor: toNovaObject({
      name: flavor,
      vcpus: cpu / CORE,
      memory_mb: memory / MIB,
      extra_specs: { "quota:hw_version": RESOURCE_GROUP, ...extraSpecs },
    }),
    image: toNovaObject(image && { properties: toNovaObject(image) }),
    scheduler_hints: hints,
    requested_destination: toNovaObject({ aggregates: null, ...destination }),
    instance_group: toNovaObject(
      group && { uuid: "group", hosts: [], ...group, members: (group.members ?? [vm]).map(toUuid) },
    ),
    ...specPatch,
  };
  return {
    ...applyMergePatch(capturedBody, { spec: toNovaObject(requestSpecPatch) }),
    hosts: hosts.map((host) => ({ host, hypervisor_hostname: host })),
    weights: Object.fromEntries(hosts.map((host) => [host, weights[host] ?? 0])),
    ...bodyPatch,
  };
}
