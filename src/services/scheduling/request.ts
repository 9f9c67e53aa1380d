// A scheduling request from Nova, and the messages that replicas exchange to serve it.

import type { HostCandidates, VmRequest } from "../../domain/request.ts";
import { ClientError } from "../../util/errors.ts";

/** The side effects of a request: a hold and a history record, only a history record, or only a log line. */
export type SchedulingMode = "hold" | "dry run" | "unrecorded";

export interface SchedulingRequest {
  readonly request: VmRequest;
  readonly hostCandidates: HostCandidates;
  readonly mode: SchedulingMode;
  isClientDisconnected(): boolean;
}

/** The parameters of one replica's attempt to serve a request. */
export interface SchedulingAttempt {
  /** Shared by all attempts for one request, and part of the names of their holds. */
  readonly callId: string;
  readonly timeoutMs: number;
  /** Hosts on which other replicas have unpersisted holds. */
  readonly excludedHosts: readonly string[];
  /** Whether to respond without waiting for the store. True only if no replica can persist a hold. */
  readonly isUnpersisted: boolean;
}

export interface SchedulingResponse {
  readonly hosts: readonly string[];
  /** The holds created for this response. They must be released if Nova does not receive it. */
  readonly createdHolds: readonly string[];
  /** The earlier holds that this response replaces. They must be released if, and only if, Nova receives it. */
  readonly replacedHolds: readonly string[];
  readonly isUnpersisted: boolean;
}

/** The replica cannot persist a hold, or its cache is stale. It has retained no state for the request. */
export interface DeclinedAttempt {
  readonly unstoredHosts: readonly string[];
}

export const isSchedulingResponse = (result: SchedulingResponse | DeclinedAttempt): result is SchedulingResponse =>
  "hosts" in result;

/** No client receives this error. 499 is the status that proxies log for a client that disconnects. */
export class ClientDisconnectedError extends ClientError {
  constructor() {
    super("the client disconnected before the response was sent", 499);
  }
}
