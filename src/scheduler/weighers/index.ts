import type { Weigher } from "../plugin-types.ts";
import { memoryBalanceWeigher, memoryPackingWeigher } from "./memory.ts";
import { novaWeightWeigher } from "./nova-weight.ts";
import { ownHoldWeigher } from "./own-hold.ts";
import { slotFollowsWeigher } from "./slot-follows.ts";
import { committedSlotWeigher, failoverSlotWeigher } from "./slots.ts";
import { smallHostWeigher } from "./small-host.ts";
import { softGroupWeigher } from "./soft-group.ts";

export const WEIGHERS: readonly Weigher[] = [
  ownHoldWeigher,
  failoverSlotWeigher,
  softGroupWeigher,
  committedSlotWeigher,
  slotFollowsWeigher,
  novaWeightWeigher,
  smallHostWeigher,
  memoryBalanceWeigher,
  memoryPackingWeigher,
];
