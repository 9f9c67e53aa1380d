import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { HostList } from "../api/schemas.ts";
import { GENERAL_FLAVORS } from "../demo/flavors.ts";
import { buildCreateBody } from "../demo/nova-body.ts";
import { buildHypervisorManifest, generateRegion } from "../demo/region.ts";
import { ClientError, getErrorMessage } from "../util/errors.ts";
import { Random } from "../util/random.ts";
import { quoteValue } from "../util/text-format.ts";
import { createApiClient, DEFAULT_URL, type SourceFlags } from "./connect.ts";

const MAX_HOST_COUNT = 20_000;

function buildSampleRequest(hosts: readonly string[], project: string): object {
  const random = new Random(1);
  const shuffledHosts = random.shuffleItems(hosts);
  return {
    ...buildCreateBody(random.nextUuid(), project, random.pickItem(GENERAL_FLAVORS), []),
    hosts: shuffledHosts.map((host) => ({ host, hypervisor_hostname: host })),
    weights: Object.fromEntries(shuffledHosts.map((host, index) => [host, 3 - (2 * index) / shuffledHosts.length])),
  };
}

function writeJsonFiles(outputDirectory: string, files: Record<string, object>): void {
  const existingName = Object.keys(files).find((name) => existsSync(join(outputDirectory, name)));
  if (existingName)
    throw new ClientError(
      `${join(outputDirectory, existingName)} already exists; remove it, or specify another directory`,
    );
  try {
    mkdirSync(outputDirectory, { recursive: true });
    for (const [name, content] of Object.entries(files))
      writeFileSync(join(outputDirectory, name), JSON.stringify(content));
  } catch (error) {
    throw new ClientError(`cannot write to the directory ${outputDirectory}: ${getErrorMessage(error)}`);
  }
}

/** Writes the inputs of a load test: a generated region and a request, or with `--url` only a request for its hosts. */
export async function runSampleCommand(
  outputDirectory: string,
  flags: SourceFlags & { readonly hosts: string },
): Promise<void> {
  const quoteOutputPath = (name: string): string => `'${join(outputDirectory, name).replaceAll("'", "'\\''")}'`;
  if (flags.url) {
    const apiClient = await createApiClient(flags);
    const { hosts } = await apiClient<HostList>("/hosts?blocks=false");
    writeJsonFiles(outputDirectory, {
      "request.json": buildSampleRequest(
        hosts.map(({ name }) => name),
        "load-test",
      ),
    });
  } else {
    const hostCount = Number(flags.hosts);
    if (!Number.isInteger(hostCount) || hostCount < 1 || hostCount > MAX_HOST_COUNT)
      throw new ClientError(`--hosts must be an integer from 1 to ${MAX_HOST_COUNT}, not ${quoteValue(flags.hosts)}`);
    const { hosts, reservations, projects } = generateRegion({
      hostCount: hostCount,
      seed: 1,
      committedSlotsPerHost: 2,
      hasFailoverSlots: true,
    });
    const items = [...hosts.map(buildHypervisorManifest), ...reservations];
    const request = buildSampleRequest(
      hosts.map(({ name }) => name),
      projects[0] ?? "",
    );
    writeJsonFiles(outputDirectory, {
      "region.json": { apiVersion: "v1", kind: "List", items },
      "request.json": request,
    });
    console.log(`berth serve --state ${quoteOutputPath("region.json")}`);
  }
  // The printed URL must not contain the credentials of `--url`.
  const baseUrl = flags.url?.replace(/^(\w+:\/\/)?[^/]*@/, "$1").replace(/\/$/, "") ?? DEFAULT_URL;
  console.log(
    `npx autocannon -c 4 -d 10 -m POST -i ${quoteOutputPath("request.json")} '${baseUrl}/scheduler?dryRun=true'`,
  );
}
