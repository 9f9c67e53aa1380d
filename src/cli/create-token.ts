// Creates the Secret with Nova's token. The chart runs this in a Job, because a template would generate a new token
// each time it is rendered.
import { randomBytes } from "node:crypto";
import { createKubeClient } from "../store/kubernetes/client.ts";
import { createSecret } from "../store/kubernetes/secrets.ts";
import { ClientError, getErrorMessage } from "../util/errors.ts";

interface CreateTokenFlags {
  readonly kubeconfig?: string;
  readonly inCluster?: boolean;
  readonly namespace?: string;
}

export async function createTokenSecret(name: string, flags: CreateTokenFlags): Promise<void> {
  if (Boolean(flags.kubeconfig) === Boolean(flags.inCluster))
    throw new ClientError("give exactly one of --kubeconfig FILE and --in-cluster");
  const { client, namespace } = createKubeClient(flags);
  const token = randomBytes(24).toString("hex");
  const wasCreated = await createSecret(client, namespace, name, { token }).catch((error) => {
    throw new ClientError(`could not create the Secret ${namespace}/${name}: ${getErrorMessage(error)}`);
  });
  console.log(
    wasCreated
      ? `Created the Secret ${namespace}/${name}.`
      : `The Secret ${namespace}/${name} exists, and stays as it is.`,
  );
}
