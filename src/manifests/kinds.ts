// The kinds of object that Berth stores, and the parser of each.
import type { JsonObject } from "../util/json.ts";
import { parseCommitment } from "./commitment.ts";
import { COMMITMENT, HYPERVISOR, RESERVATION } from "./manifest-keys.ts";
import { parseHypervisor } from "./parse-hypervisor.ts";
import { parseReservation } from "./parse-reservation.ts";

export interface Manifest extends JsonObject {
  readonly metadata: JsonObject & { readonly name: string };
}

/**
 * `isOrdered` means that every replica must observe the kind's changes in the order in which they were stored. The
 * validation of holds and slots depends on that.
 */
export const KINDS = {
  Reservation: { ...RESERVATION, plural: "reservations", isOrdered: true, parse: parseReservation },
  Hypervisor: { ...HYPERVISOR, plural: "hypervisors", isOrdered: false, parse: parseHypervisor },
  Commitment: { ...COMMITMENT, plural: "commitments", isOrdered: false, parse: parseCommitment },
} as const;

export type Kind = keyof typeof KINDS;

/**
 * The kinds that scheduling needs, in the order in which a store lists them. A hold that is missing from the list of
 * Reservations may have landed, and its VM is then in the later list of Hypervisors.
 */
export const LIST_ORDER: readonly Kind[] = ["Reservation", "Hypervisor"];

export const ALL_KINDS = Object.keys(KINDS) as readonly Kind[];

export const createRecordByKind = <T>(createValue: (kind: Kind) => T): Record<Kind, T> =>
  Object.fromEntries(ALL_KINDS.map((kind) => [kind, createValue(kind)])) as Record<Kind, T>;
