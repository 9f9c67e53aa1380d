import type {
  ApplyReport,
  BookingReport,
  CommitmentEndReport,
  CommitmentList,
  CommitmentReport,
} from "../api/job-schemas.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { mapInTask } from "../util/async/cooperative-tasks.ts";
import { formatCount } from "../util/text-format.ts";
import { formatCommitmentSize } from "./summaries.ts";
import { formatMessage, formatTable, joinLines, joinSections } from "./table.ts";

export const needsAttention = ({ state }: CommitmentReport): boolean => state === "pending" || state === "degraded";

const formatReason = ({ name, state, reason }: CommitmentReport): string => `${name} is ${state}. ${reason}`;

export function* formatCommitments({ commitments }: CommitmentList): Task<string> {
  const table = yield* formatTable(commitments, {
    NAME: (row) => row.name,
    PROJECT: (row) => row.projectName ?? row.project,
    FLAVOR: formatCommitmentSize,
    ">BOOKED": (row) => row.booked,
    ">BACKED": (row) => row.backed,
    ">USED": (row) => row.used,
    UNTIL: (row) => row.end,
    STATE: (row) => row.state,
  });
  const reasons = commitments.filter(needsAttention).map(formatReason);
  return joinSections(table, reasons.length > 0 && joinLines(...reasons));
}

const DRY_RUN_NOTE = "This was a dry run: nothing has changed.";

export function* formatBooking(report: BookingReport): Task<string> {
  const { name, booked, project, projectName, zone, start, end, dryRun, added, dropped, notes } = report;
  const addedCount = added.reduce((total, { slots }) => total + slots, 0);
  const dates = `${start ? ` from ${start}` : ""}${end ? ` until ${end}` : ""}`;
  const owner = projectName === undefined || projectName === project ? project : `${projectName} (${project})`;
  const changes =
    [addedCount > 0 && `${addedCount} added`, dropped > 0 && `${dropped} dropped`].filter(Boolean).join(", ") ||
    "none added or dropped";
  return joinSections(
    added.length > 0 && (yield* formatTable(added, { HOST: (row) => row.host, ">NEW SLOTS": (row) => row.slots })),
    joinLines(
      `${name} ${dryRun ? "would have" : "has"} ${formatCount(booked, "slot")} of ${formatCommitmentSize(report)} for project ${owner} in ${zone}${dates} (${changes}).`,
      dryRun && DRY_RUN_NOTE,
      ...notes.map((note) => `Note: ${note}`),
    ),
  );
}

/** Prints each commitment's outcome, followed by a diff of its spec. */
export function* formatApply({ dryRun, commitments }: ApplyReport): Task<string> {
  const sections = yield* mapInTask(commitments, (commitment) => {
    const { name, action, state, reason, changes, notes } = commitment;
    return joinLines(
      `${name}: ${dryRun && action !== "unchanged" ? "would be " : ""}${action}, ${state}${needsAttention(commitment) ? `. ${reason}` : ""}`,
      ...changes.flatMap(({ field, from, to }) => [
        from !== undefined && `- ${field}: ${from}`,
        to !== undefined && `+ ${field}: ${to}`,
      ]),
      ...(action === "unchanged" ? [] : notes.map((note) => `Note: ${note}`)),
    );
  });
  return joinSections(...sections, dryRun && joinLines(DRY_RUN_NOTE));
}

export const formatCommitmentEnd = ({ name, dropped }: CommitmentEndReport): Task<string> =>
  formatMessage(`${name} has ended. It had ${formatCount(dropped, "slot")}.`);
