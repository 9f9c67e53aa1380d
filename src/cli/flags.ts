import { type Command, Option } from "commander";
import { RESERVATION_STATES } from "../domain/reservation.ts";
import { ClientError } from "../util/errors.ts";
import { quoteValue } from "../util/text-format.ts";
import { DEFAULT_URL } from "./connect.ts";

const getEnvVariableName = (option: Option): string => `BERTH_${option.name().toUpperCase().replaceAll("-", "_")}`;

/** Creates an option that a BERTH_* environment variable can set too. */
export function createEnvOption(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(getEnvVariableName(option));
}

/**
 * Unsets the variables that are empty or false. Commander enables a boolean flag if its variable has any value, so
 * BERTH_NO_AUTH=false would otherwise disable authentication.
 */
export function unsetFalseEnvVariables(command: Command): void {
  for (const { envVar, required, optional } of command.options) {
    const value = envVar && process.env[envVar];
    if (!envVar || value === undefined) continue;
    if (value === "" || (!required && /^(false|no|0)$/i.test(value))) delete process.env[envVar];
    else if (!required && !optional && !/^(true|yes|1)$/i.test(value))
      throw new ClientError(`${envVar} must be true or false, not ${quoteValue(value)}`);
  }
}

export const addListenFlags = (command: Command, logLevel: string): Command =>
  command
    .addOption(
      createEnvOption("--listen <host:port>", "where to listen; port 0 picks a free one").default("127.0.0.1:8080"),
    )
    .addOption(createEnvOption("--token-file <file>", "require one of this file's tokens, one a line"))
    .addOption(createEnvOption("--admin-token-file <file>", "tokens that may also book and end commitments"))
    .addOption(createEnvOption("--no-auth", "listen beyond loopback without a token"))
    .addOption(
      createEnvOption("--log-level <level>", "how much to log")
        .choices(["trace", "debug", "info", "warn", "error", "fatal", "silent"])
        .default(logLevel),
    );

export const addRemoteFlags = (command: Command): Command =>
  command
    .addOption(createEnvOption("--url <url>", `a running Berth (default: ${DEFAULT_URL})`))
    .addOption(createEnvOption("--token-file <file>", "its token"))
    .addOption(
      createEnvOption("-o, --output <format>", "how to print the answer").choices(["table", "json"]).default("table"),
    );

/** A flag takes precedence over an environment variable, so --url overrides BERTH_STATE. */
function resolveSourceConflict(command: Command): void {
  if (command.getOptionValueSource("url") !== "cli" || !command.getOptionValue("state")) return;
  if (command.getOptionValueSource("state") === "cli")
    throw new ClientError("specify either --url or --state, not both");
  command.setOptionValue("state", undefined);
}

export const addSourceFlags = (command: Command): Command =>
  addRemoteFlags(command)
    .addOption(
      createEnvOption(
        "--state <path>",
        "a snapshot in place of --url: kubectl get hypervisors,reservations -o yaml; - reads standard input",
      ),
    )
    .addOption(createEnvOption("--config <file>", "the configuration to read the snapshot with"))
    .hook("preAction", resolveSourceConflict);

export const addVmFlags = (command: Command): Command =>
  addSelectorFlag(command)
    .option("--flavor <name>", "a flavor, if that Berth has Nova's API")
    .option("--cpu <cores>", "such as 4")
    .option("--memory <quantity>", "such as 16Gi or '16 GiB'")
    .option("--project <project>", "the owner: an ID, a name or DOMAIN/NAME")
    .option(
      "--resource-group <name>",
      "the flavor's quota:hw_version (default: the one group in which the project has slots)",
    )
    .option("--zone <name>", "an availability zone")
    .option("--domain <name>", "the owner's domain")
    .option("--traits <list>", "required traits, with commas; !NAME forbids one");

export const addClusterFlags = (command: Command): Command =>
  command
    .addOption(createEnvOption("--kubeconfig <file>", "a cluster"))
    .addOption(createEnvOption("--in-cluster", "the cluster that this pod runs in"));

export const addSelectorFlag = (command: Command): Command =>
  command.option("-l, --selector <selector>", "pick hosts by their labels, such as rack=r12");

/**
 * Treats `--state ready` as `--status ready`, because the table's column is named STATE. A snapshot file with the name
 * of a state can be passed as `./ready`.
 */
export function treatStateAsStatusFilter(command: Command): void {
  const status = RESERVATION_STATES.find((state) => state === command.getOptionValue("state")?.toLowerCase());
  if (!status) return;
  command.setOptionValue("status", status);
  command.setOptionValueWithSource("state", process.env.BERTH_STATE, "env");
}
