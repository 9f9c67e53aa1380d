import { hash } from "node:crypto";

const DNS_SUBDOMAIN_PATTERN = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const UUID_PATTERN = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const MAX_NAME_LENGTH = 253;
/** The maximum length of a hold name without its suffix, which must also fit in `MAX_NAME_LENGTH`. */
const MAX_HOLD_PREFIX_LENGTH = 220;

export const isObjectName = (name: string): boolean =>
  name.length <= MAX_NAME_LENGTH && DNS_SUBDOMAIN_PATTERN.test(name);

export const isLabelValue = (text: string): boolean => /^[a-z0-9]([-\w.]{0,61}[a-z0-9])?$/i.test(text);

/** Returns a valid object name for arbitrary `segments`. Different segments produce different names. */
export function buildHashedName(...segments: readonly string[]): string {
  const prefix = segments
    .join("-")
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 200);
  return `${prefix}-${hash("sha256", JSON.stringify(segments)).slice(0, 10)}`;
}

/**
 * Returns a unique hold name. `callId` identifies the scheduling request, and `attemptId` differs for each attempt to
 * decide it. Both must be alphanumeric.
 */
export function buildHoldName(vm: string, host: string | undefined, callId: string, attemptId: string): string {
  const prefix = `hold-${vm}-${host ?? "none"}`;
  const isValid =
    prefix.length <= MAX_HOLD_PREFIX_LENGTH && UUID_PATTERN.test(vm) && DNS_SUBDOMAIN_PATTERN.test(prefix);
  return `${isValid ? prefix : buildHashedName("hold", vm, host ?? "")}-${callId}-${attemptId}`;
}

/**
 * Names a hold that exists only in a fork of the ledger. The name is invalid for a stored object, and appears in
 * rejection reasons.
 */
export const buildSimulatedHoldName = (vm: string): string => `the simulated arrival of ${vm}`;

const HOLD_SUFFIX_PATTERN = /-([0-9a-f]{8})-[0-9a-z]{7,}$/;

/** Returns an ID that all holds of one response share, or `undefined` if `name` is not from `buildHoldName`. */
export const getResponseId = (name: string): string | undefined => HOLD_SUFFIX_PATTERN.exec(name)?.[0];

export const belongsToCall = (name: string, callId: string): boolean => HOLD_SUFFIX_PATTERN.exec(name)?.[1] === callId;
