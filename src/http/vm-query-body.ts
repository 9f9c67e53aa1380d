// A request body that describes a VM: either Nova's scheduling request or a `VmQuery`.

import * as examples from "../api/examples.ts";
import { VmQuery } from "../api/request-schemas.ts";
import type { Replica } from "../app/replica.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { NovaExplainBody } from "../nova/body-schema.ts";
import { parseHostCandidates, parseRequest } from "../nova/parse-request.ts";
import { loadFlavors } from "../services/input/resolve-flavors.ts";
import { resolveQueryProject } from "../services/input/run-with-lookups.ts";
import { type ResolvedVmQuery, resolveVmQuery } from "../services/input/vm-query.ts";
import { createCompletedTask, type Task } from "../util/async/cooperative-tasks.ts";

/** Loads the flavors and the project that `body` needs, and returns a function that resolves it against a scheduling context. */
export async function createVmQueryResolver(
  body: NovaExplainBody | VmQuery,
  replica: Replica,
): Promise<(context: SchedulingContext) => Task<ResolvedVmQuery>> {
  if (!("spec" in body)) {
    const flavors = await loadFlavors(body.flavor, replica.openstack, replica.clock);
    const project = await resolveQueryProject(body.project, replica);
    return (context) => resolveVmQuery({ ...body, project }, flavors, context);
  }
  const { hosts, weights } = body;
  return ({ ledger }) =>
    createCompletedTask({
      request: parseRequest(body, (vm) => ledger.getReportingHosts(vm).length > 0),
      hostCandidates: hosts && parseHostCandidates({ hosts, weights }),
      warnings: [],
    });
}

/** Selects the form by the presence of `spec`, so that a validation error refers to the intended form. */
export const VM_QUERY_BODY_SCHEMA = {
  type: "object",
  if: { required: ["spec"] },
  // biome-ignore lint/suspicious/noThenProperty: JSON Schema's keyword
  then: NovaExplainBody,
  else: VmQuery,
  examples: [examples.vmQuery, { spec: examples.novaBody.spec }],
};
