import { buildHost } from "../support/manifests.js";

const MAX_REPORT_DELAY_MS = 20_000;

/**
 * The actual state of a host, and its agent. The agent's reports are delayed, so they arrive out of order relative to
 * those of other hosts.
 */
export class SimulatedHost {
  /** `{size, active}` by VM ID. A VM that is moving has an instance on both hosts. */
  instances = new Map();
  /** The instances in the last delivered report. */
  reportedInstances = new Map();
  /** Instances of earlier reports. `removedAt` is the delivery time of the first report without the instance. */
  removedInstances = new Map();
  isDown = false;
  maintenance = undefined;
  lastReportDueAt = 0;

  constructor(name, size, { store, clock, random }) {
    Object.assign(this, { name, size, store, clock, random });
    this.deliverReport(this.reportedInstances);
  }

  get usedCores() {
    return this.instances.values().reduce((total, { size }) => total + size, 0);
  }

  setInstance(vmId, instance) {
    this.instances.set(vmId, instance);
    this.sendReport();
  }

  removeInstance(vmId) {
    if (this.instances.delete(vmId)) this.onInstanceRemoved(vmId);
    this.sendReport();
  }

  sendReport() {
    if (this.isDown) return;
    const instances = new Map(this.instances);
    const delayMs = this.random.nextBoolean(0.3) ? this.random.nextInteger(MAX_REPORT_DELAY_MS) : 0;
    this.lastReportDueAt = Math.max(this.lastReportDueAt + 1, this.clock.now() + 1 + delayMs);
    this.clock.setTimer(this.lastReportDueAt - this.clock.now(), () => this.deliverReport(instances));
  }

  waitForPendingReports() {
    return this.clock.sleep(this.lastReportDueAt - this.clock.now() + 1);
  }

  setMaintenance(maintenance) {
    this.maintenance = maintenance;
    this.deliverReport(this.reportedInstances);
  }

  deliverReport(instances) {
    for (const [vmId, instance] of this.reportedInstances)
      if (!instances.has(vmId)) this.removedInstances.set(vmId, { ...instance, removedAt: this.clock.now() });
    this.reportedInstances = instances;
    const vms = {};
    const stoppedVms = {};
    for (const [vmId, { size, active }] of instances) (active ? vms : stoppedVms)[vmId] = size;
    this.store.put(buildHost(this.name, { size: this.size, vms, stoppedVms, spec: { maintenance: this.maintenance } }));
    this.onReport?.();
  }
}
