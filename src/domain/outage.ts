// Why a host is out of service.

/** The state of a host's nova-compute. */
export interface ServiceState {
  readonly state: "up" | "down" | "forced_down";
  /** Set if the service is disabled. It may be the empty string. */
  readonly disabledReason: string | undefined;
}

export interface Outage {
  readonly reason: string;
  /** `planned`: an operator has caused it. `down`: the host has failed. `idle`: any other cause, such as onboarding. */
  readonly kind: "planned" | "down" | "idle";
  /**
   * Whether the compute service is the cause. Nova checks services itself, so such an outage is ignored for a host that
   * Nova offers.
   */
  readonly isServiceOutage: boolean;
}

/** The reasons of a mirrored host's condition `Ready`. */
export const SERVICE_REASONS = { up: "ServiceUp", down: "ServiceDown", forced_down: "ForcedDown" } as const;

function getServiceOutage({ state, disabledReason }: ServiceState): Outage | undefined {
  if (disabledReason !== undefined) {
    // Nova's libvirt driver disables its own service with this prefix when it loses libvirt.
    const kind = disabledReason.startsWith("AUTO:") ? "down" : "planned";
    return {
      reason: `its compute service is disabled${disabledReason && ` (${disabledReason})`}`,
      kind,
      isServiceOutage: true,
    };
  }
  if (state === "up") return undefined;
  return { reason: `its compute service is ${state.replace("_", " ")}`, kind: "down", isServiceOutage: true };
}

/** Combines the outage that a host's Hypervisor reports with the state of its compute service. */
export function mergeServiceOutage(
  hypervisorOutage: Outage | undefined,
  service: ServiceState | undefined,
): Outage | undefined {
  const serviceOutage = service && getServiceOutage(service);
  // A host that an operator has disabled may also be powered off, which is still a planned outage.
  return hypervisorOutage && serviceOutage?.kind === "planned"
    ? { ...hypervisorOutage, kind: "planned" }
    : (hypervisorOutage ?? serviceOutage);
}

export const isSameOutage = (a: Outage | undefined, b: Outage | undefined): boolean =>
  a?.reason === b?.reason && a?.kind === b?.kind && a?.isServiceOutage === b?.isServiceOutage;

/** In an unplanned outage, VMs are evacuated and use their failover slots. In a planned one, they are migrated. */
export const isUnplanned = (outage: Outage | undefined): boolean => outage !== undefined && outage.kind !== "planned";
