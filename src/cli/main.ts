#!/usr/bin/env node
// Each command imports its implementation lazily, so that it does not load the dependencies of the others.
import { Command, CommanderError } from "commander";
import { ClientError } from "../util/errors.ts";
import { escapeControlCharacters } from "../util/text-format.ts";
import { VERSION } from "../util/version.ts";
import { type AddCommand, addJobCommands, addQueryCommands, EXIT_ERROR, EXIT_NEGATIVE } from "./commands.ts";
import { addClusterFlags, addListenFlags, createEnvOption, unsetFalseEnvVariables } from "./flags.ts";

const program = new Command("berth")
  .description("A reservation-aware external scheduler for OpenStack Nova.")
  .version(VERSION)
  .exitOverride()
  .hook("preSubcommand", (_, command) => unsetFalseEnvVariables(command))
  .addHelpText("after", "\nStart with: berth demo\nExit codes: 0 for yes, 1 for no, 2 for a mistake or no answer.");

const addCommand: AddCommand = (usage, description, ...examples) =>
  program
    .command(usage)
    .description(description)
    .addHelpText("after", `\nExamples:\n${examples.map((example) => `  berth ${example}`).join("\n")}`);

addListenFlags(
  addCommand("demo", "run on a made-up region whose hosts boot what is scheduled", "demo --listen 127.0.0.1:9090"),
  "error",
)
  .option("--shadow", "compare Berth's answers with Nova's own order, for made-up calls")
  .action(async (flags) => {
    const [{ createLogger }, { startServer }, { createDemo, formatDemoTour }] = await Promise.all([
      import("./log.ts"),
      import("../http/listener.ts"),
      import("../demo/demo.ts"),
    ]);
    const demo = createDemo(createLogger(flags.logLevel), Boolean(flags.shadow));
    const url = await startServer(demo.replica, flags);
    await demo.seedData();
    console.log(formatDemoTour(url, Boolean(flags.shadow)));
  });

addListenFlags(
  addClusterFlags(
    addCommand(
      "serve",
      "answer Nova, and keep the reservations true",
      "serve --state region.yaml",
      "serve --kubeconfig ~/.kube/config --config berth.yaml",
      "serve --in-cluster --shadow http://cortex:8080/scheduler/nova/external",
    ),
  ),
  "info",
)
  .addOption(createEnvOption("--state <path>", "a file or folder of manifests, changed in memory only"))
  .addOption(createEnvOption("--config <file>", "the configuration, in YAML"))
  .addOption(createEnvOption("--no-reconcile", "the same as reconcile.manage: []"))
  .addOption(
    createEnvOption(
      "--shadow [url]",
      "let the scheduler at this URL answer, or without one Nova's own order; only compare",
    ),
  )
  .addOption(createEnvOption("--advertise <url>", "where other replicas reach this one (default: the listen address)"))
  .addOption(createEnvOption("--namespace <name>", "where the Lease is (default: the context's, or the pod's)"))
  .addOption(createEnvOption("--tls-cert <file>", "serve HTTPS with this PEM certificate"))
  .addOption(createEnvOption("--tls-key <file>", "and this key"))
  .action(async (flags) => (await import("./serve.ts")).runServeCommand(flags));

addQueryCommands(addCommand);
addJobCommands(addCommand);

addCommand(
  "sample <folder>",
  "write a region and a request for a load test",
  "sample load --hosts 1000",
  "sample load --url https://berth.example.com --token-file token",
)
  .option("--hosts <count>", "how many hosts to make up", "1000")
  .option("--url <url>", "write only a request, for the hosts of this Berth")
  .addOption(createEnvOption("--token-file <file>", "its token"))
  .action(async (directory, flags) => (await import("./sample.ts")).runSampleCommand(directory, flags));

addClusterFlags(
  addCommand(
    "create-token <secrets...>",
    "make each Secret with a random token, unless it exists",
    "create-token berth-token --kubeconfig ~/.kube/config --namespace berth",
  ),
)
  .addOption(createEnvOption("--namespace <name>", "where to make it (default: the context's, or the pod's)"))
  .action(async (secretNames, flags) => {
    const { createTokenSecret } = await import("./create-token.ts");
    for (const secretName of secretNames) await createTokenSecret(secretName, flags);
  });

// A reader such as `head` may close the pipe early. In `serve` and `demo`, `createLogger` replaces this listener.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : EXIT_ERROR);
  console.error(error instanceof ClientError ? `berth: ${escapeControlCharacters(error.message)}` : error);
  process.exit(error instanceof ClientError && [404, 409].includes(error.statusCode) ? EXIT_NEGATIVE : EXIT_ERROR);
}
