import { createAdoptionController } from "./adoption/controller.ts";
import { commitmentController } from "./commitment/controller.ts";
import type { FailoverControllerOptions } from "./failover/controller.ts";
import { FailoverController } from "./failover/controller.ts";
import type { Controller } from "./framework/controller.ts";
import { holdController } from "./hold/controller.ts";
import { repairController } from "./repair/controller.ts";
import { slotController } from "./slot/controller.ts";

export interface Controllers {
  /** `ControllerManager` and each simulation run these controllers. An event enqueues keys in this order. */
  readonly all: readonly Controller[];
  readonly failover: FailoverController;
}

export function createControllers(options: FailoverControllerOptions): Controllers {
  const failover = new FailoverController(options);
  const adoption = createAdoptionController(options.openstack);
  return {
    all: [repairController, adoption, holdController, slotController, commitmentController, failover],
    failover,
  };
}
