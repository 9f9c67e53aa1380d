import type { Filter } from "../plugin-types.ts";

export const zoneFilter: Filter = {
  name: "zone",
  dependsOnlyOnAttributes: true,
  prepare: (request) =>
    request.zone === undefined
      ? undefined
      : {
          passes: ({ attributes }) => attributes.zone === request.zone,
          explain: ({ attributes }) =>
            `the request is for ${request.zone}; the host is in ${attributes.zone ?? "no zone"}`,
        },
};
