// The commands for commitments. Each resolves to false if the exit code is to be `EXIT_NEGATIVE`.

import type * as Jobs from "../api/job-schemas.ts";
import type { ApplyRequest } from "../api/request-schemas.ts";
import {
  formatApply,
  formatBooking,
  formatCommitmentEnd,
  formatCommitments,
  needsAttention,
} from "../format/commitments.ts";
import { readManifestFiles, validateManifests } from "../manifests/manifest-files.ts";
import { COMMITMENT } from "../manifests/manifest-keys.ts";
import { ClientError } from "../util/errors.ts";
import type { JsonObject } from "../util/json.ts";
import { escapeControlCharacters, quoteValue } from "../util/text-format.ts";
import { createApiClient } from "./connect.ts";
import type { QueryFlags } from "./query-commands.ts";
import { fetchAndPrintReport, getRequestFields, printReport } from "./query-commands.ts";

function parseCountFlag(text: string | undefined, flag: string): number | undefined {
  if (text === undefined) return undefined;
  if (!/^\s*-?\d+\s*$/.test(text))
    throw new ClientError(`${flag} must be an integer from 1 to 10000, in digits only, not ${quoteValue(text)}`);
  return Number(text);
}

/** `none` becomes null, which clears the date. */
const parseDateFlag = (text: string | undefined): string | null | undefined => (text === "none" ? null : text);

const createAdminClient = (flags: QueryFlags): ReturnType<typeof createApiClient> =>
  createApiClient({ ...flags, tokenFile: flags.adminTokenFile ?? flags.tokenFile });

const MANIFEST_KEYS = ["apiVersion", "kind", "metadata", "spec", "status"];

/** Other kinds are skipped with a note, so that a directory may also have a kustomization, for example. */
function readCommitmentFiles(path: string): ApplyRequest["commitments"] {
  const entries = [...readManifestFiles(path)];
  for (const { file, manifest } of entries.filter(({ kind }) => kind !== "Commitment")) {
    const isBerthGroup = String(manifest.apiVersion).startsWith("berth.cloud");
    if (isBerthGroup || /^commitments?$/i.test(String(manifest.kind)))
      throw new ClientError(
        `${file}: kind ${quoteValue(manifest.kind)} of apiVersion ${quoteValue(manifest.apiVersion ?? null)} is unknown; expected ${COMMITMENT.kind} of ${COMMITMENT.apiVersion}`,
      );
    process.stderr.write(`${escapeControlCharacters(`Note: ${file}: skipped a ${manifest.kind}.`)}\n`);
  }
  const commitmentEntries = entries.filter(({ kind }) => kind === "Commitment");
  for (const { file, manifest } of commitmentEntries) {
    // An `end` that has lost its indentation must not be ignored.
    const unknownKey = Object.keys(manifest).find((key) => !MANIFEST_KEYS.includes(key));
    if (unknownKey !== undefined)
      throw new ClientError(
        `${file}: ${quoteValue(unknownKey)} is not a known top-level field; does it belong under spec?`,
      );
  }
  const manifests = [...validateManifests(commitmentEntries)];
  if (manifests.length === 0) throw new ClientError(`${path}: has no ${COMMITMENT.kind}`);
  return manifests.map(({ metadata, spec }) => ({ name: metadata.name, spec: spec as JsonObject }));
}

export async function runApplyCommand(paths: readonly string[], flags: QueryFlags): Promise<boolean> {
  const commitments = paths.flatMap(readCommitmentFiles);
  const apiClient = await createAdminClient(flags);
  const report = await apiClient<Jobs.ApplyReport>(flags.dryRun ? "/apply?dryRun=true" : "/apply", { commitments });
  printReport(report, flags, formatApply);
  return !report.commitments.some(needsAttention);
}

export async function runCommitCommand(name: string, flags: QueryFlags): Promise<boolean> {
  const {
    end,
    dryRun,
    adminTokenFile,
    count,
    maxPerHost,
    from,
    until,
    domainId,
    flavors,
    totalCpu,
    totalMemory,
    ...fields
  } = getRequestFields(flags);
  const apiClient = await createAdminClient(flags);
  const path = `/commitments/${encodeURIComponent(name)}`;
  const commitmentRequest = {
    ...fields,
    count: parseCountFlag(count, "--count"),
    flavors: flavors?.split(",").flatMap((pattern) => pattern.trim() || []),
    total: (totalCpu ?? totalMemory) === undefined ? undefined : { cpu: totalCpu, memory: totalMemory },
    maxPerHost: maxPerHost === "none" ? null : parseCountFlag(maxPerHost, "--max-per-host"),
    start: parseDateFlag(from),
    end: parseDateFlag(until),
    domainID: domainId,
  };
  if (end && (dryRun || Object.values(commitmentRequest).some((value) => value !== undefined)))
    throw new ClientError("--end ends the commitment now, and takes no other flag; to end it later, use --until DATE");
  if (end) {
    printReport(await apiClient<Jobs.CommitmentEndReport>(path, undefined, "DELETE"), flags, formatCommitmentEnd);
  } else {
    const url = dryRun ? `${path}?dryRun=true` : path;
    printReport(await apiClient<Jobs.BookingReport>(url, commitmentRequest, "PUT"), flags, formatBooking);
  }
  return true;
}

export async function runCommitmentsCommand(flags: QueryFlags): Promise<boolean> {
  await fetchAndPrintReport("/commitments", flags, formatCommitments);
  return true;
}
