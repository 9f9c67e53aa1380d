import type { Settings } from "../config/settings.ts";
import type { Ledger } from "./ledger.ts";

/** The common inputs of every decision, plan and report. */
export interface SchedulingContext {
  readonly ledger: Ledger;
  readonly settings: Settings;
  readonly now: number;
}

/** Returns `context` with a fork of its ledger, which only the caller can mutate. */
export const forkContext = <S extends SchedulingContext>(context: S): S => ({
  ...context,
  ledger: context.ledger.fork(),
});
