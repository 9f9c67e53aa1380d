// The three-host region that the tests of holds share.
import { buildHost, OWNER_PROJECT } from "./manifests.js";
import { TestCluster } from "./test-cluster.js";

export const THREE_HOST_NAMES = ["a", "b", "c"];
export const createThreeHostCluster = (options) =>
  TestCluster.create(
    THREE_HOST_NAMES.map((name) => buildHost(name)),
    options,
  );
export const OWNER_REQUEST = { vm: 1, project: OWNER_PROJECT };
export const HOSTS_WITH_VM_ON_A = [buildHost("a", { vms: { 1: 4 } }), buildHost("b"), buildHost("c")];
