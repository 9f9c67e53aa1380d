// Preloaded into a Berth process that runs with `--in-cluster` outside a pod, so that it reads the ServiceAccount's
// files from under `POD_ROOT`.
import { KubeConfig } from "@kubernetes/client-node";

const { loadFromCluster } = KubeConfig.prototype;
KubeConfig.prototype.loadFromCluster = function () {
  loadFromCluster.call(this, process.env.POD_ROOT);
};
