// The JSON that replicas exchange for a forwarded scheduling request. During a rolling upgrade replicas of two
// releases exchange it, so its field names must not change when the internal ones do.

import { type Static, Type } from "typebox";
import type { DeclinedAttempt, SchedulingAttempt, SchedulingResponse } from "../services/scheduling/request.ts";
import { isSchedulingResponse } from "../services/scheduling/request.ts";
import { SECOND } from "../util/time.ts";

/** The field `attempt` of a forwarded scheduling request. */
export const AttemptSchema = Type.Object(
  {
    callId: Type.String({ pattern: "^[0-9a-f]{8}$" }),
    timeout: Type.Number({ minimum: 0, maximum: 10 * SECOND }),
    leaveOut: Type.Array(Type.String()),
    fromMemory: Type.Boolean(),
  },
  { description: "Only for Berth's replicas, when one passes a call to another." },
);

type AttemptJson = Static<typeof AttemptSchema>;

interface ResponseJson {
  readonly hosts: readonly string[];
  readonly made: readonly string[];
  readonly replaced: readonly string[];
  readonly fromMemory: boolean;
}

interface DeclinedJson {
  readonly unstoredHosts: readonly string[];
}

export const serializeAttempt = (attempt: SchedulingAttempt): AttemptJson => ({
  callId: attempt.callId,
  timeout: attempt.timeoutMs,
  leaveOut: [...attempt.excludedHosts],
  fromMemory: attempt.isUnpersisted,
});

export const parseAttempt = (json: AttemptJson): SchedulingAttempt => ({
  callId: json.callId,
  timeoutMs: json.timeout,
  excludedHosts: json.leaveOut,
  isUnpersisted: json.fromMemory,
});

export const serializeAttemptResult = (result: SchedulingResponse | DeclinedAttempt): ResponseJson | DeclinedJson =>
  isSchedulingResponse(result)
    ? {
        hosts: result.hosts,
        made: result.createdHolds,
        replaced: result.replacedHolds,
        fromMemory: result.isUnpersisted,
      }
    : { unstoredHosts: result.unstoredHosts };

export function parseAttemptResult(json: Partial<ResponseJson & DeclinedJson>): SchedulingResponse | DeclinedAttempt {
  // A peer responds with only `hosts` if a proxy has removed the forwarding header. It has stored its holds all the same.
  const { hosts, made: createdHolds = [], replaced: replacedHolds = [], fromMemory, unstoredHosts } = json;
  if (Array.isArray(hosts) && Array.isArray(createdHolds) && Array.isArray(replacedHolds))
    return { hosts, createdHolds, replacedHolds, isUnpersisted: fromMemory === true };
  if (Array.isArray(unstoredHosts)) return { unstoredHosts };
  throw new Error('the peer\'s response has neither "hosts" nor "unstoredHosts"');
}
