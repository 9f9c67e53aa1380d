import type { Filter, FilterCheck } from "../plugin-types.ts";

const explainOutage: FilterCheck["explain"] = ({ outage }) => `out of service: ${outage?.reason}`;
/** Nova has just checked its compute services, so a service outage does not reject a host that it offers. */
const NOVA_REQUEST_CHECK: FilterCheck = {
  passes: ({ outage }) => outage === undefined || outage.isServiceOutage,
  explain: explainOutage,
};
const DEFAULT_CHECK: FilterCheck = { passes: ({ outage }) => outage === undefined, explain: explainOutage };

export const inServiceFilter: Filter = {
  name: "in-service",
  prepare: ({ isFromNova }) => (isFromNova ? NOVA_REQUEST_CHECK : DEFAULT_CHECK),
};
