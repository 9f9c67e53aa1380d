import { getCreationTime } from "../../domain/reservation.ts";
import { MINUTE } from "../../util/time.ts";
import type { Weigher } from "../plugin-types.ts";

/** Prefers the host that is already held for the VM when its request is repeated. */
export const ownHoldWeigher: Weigher = {
  name: "ownHold",
  prepare({ vm, intent }, { ledger, now }) {
    const holds = ledger.getHoldsByVm(vm).filter((hold) => ledger.isWaiting(hold, now));
    if (holds.length === 0) return undefined;
    // If such a move is requested again after more than a minute, it has failed on the held host.
    const isRetryableMove = intent === "evacuate" || intent === "live_migration";
    const scoresByHost = new Map(
      holds.map((hold) => [hold.targetHost, isRetryableMove && now - getCreationTime(hold) > MINUTE ? -1 : 1]),
    );
    return ({ name }) => scoresByHost.get(name) ?? 0;
  },
};
