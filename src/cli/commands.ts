// Declares the commands that query a server or a snapshot. Their implementations are imported lazily.
import type { Command, Option } from "commander";
import { INTENTS } from "../domain/request.ts";
import {
  addRemoteFlags,
  addSelectorFlag,
  addSourceFlags,
  addVmFlags,
  createEnvOption,
  treatStateAsStatusFilter,
} from "./flags.ts";

/** The command succeeded, and its result is negative: for example, the VM does not fit. */
export const EXIT_NEGATIVE = 1;
export const EXIT_ERROR = 2;

export type AddCommand = (usage: string, description: string, ...examples: string[]) => Command;

/** Returns a function that imports a module, runs one of its commands, and sets the exit code from the result. */
const createCommandRunner =
  <M>(importModule: () => Promise<M>) =>
  async (runCommand: (commands: M) => Promise<boolean>): Promise<void> => {
    if (!(await runCommand(await importModule()))) process.exitCode = EXIT_NEGATIVE;
  };

const runQuery = createCommandRunner(() => import("./query-commands.ts"));
const runJob = createCommandRunner(() => import("./job-commands.ts"));
const runCommitmentCommand = createCommandRunner(() => import("./commitment-commands.ts"));

const createAdminTokenOption = (): Option =>
  createEnvOption("--admin-token-file <file>", "a token that may book, in place of --token-file");

export function addQueryCommands(addCommand: AddCommand): void {
  addVmFlags(
    addSourceFlags(
      addCommand(
        "explain [file]",
        "say where a VM would go, and why not elsewhere; exits 1 if nowhere",
        "explain --cpu 4 --memory 16Gi --project acme",
        "explain saved-body.json --state snapshot.yaml",
      ),
    ),
  )
    .option("--intent <intent>", INTENTS.join(", "))
    .option("--vm <id>", "the VM, so that its own hold and slots count for it")
    .option("--hosts <list>", "judge only these, with commas")
    .option("--top <count>", "how many accepted and rejected hosts to show; 0 shows all", "10")
    .action((file, flags) => runQuery((commands) => commands.runExplainCommand(file, flags)));

  addSelectorFlag(
    addSourceFlags(
      addCommand("hosts [name]", "show what is free, or what blocks one host", "hosts --zone az-a", "hosts node041"),
    ),
  )
    .option("--zone <name>", "only this zone")
    .action((name, flags) => runQuery((commands) => commands.runHostsCommand(name, flags)));

  addSourceFlags(
    addCommand(
      "reservations",
      "show what each reservation blocks now, and why",
      "reservations --project acme",
      "reservations --state unplaced",
    ).hook("preAction", treatStateAsStatusFilter),
  )
    .option("--type <type>", "committed, failover or hold")
    .option(
      "--status <state>",
      "ready, unbacked, not_ready, unplaced, waiting, landed, ended or invalid; --state takes these words too",
    )
    .option("--host <name>", "only those on this host")
    .option("--project <project>", "only this project's")
    .option("--commitment <name>", "only this commitment's")
    .action((flags) => runQuery((commands) => commands.runReservationsCommand(flags)));

  addVmFlags(
    addSourceFlags(
      addCommand(
        "capacity [file]",
        "count how many more such VMs fit, and exit 1 if none; without a VM, show each zone's totals",
        "capacity",
        "capacity --cpu 32 --memory 128Gi --project acme",
      ),
    ),
  ).action((file, flags) => runQuery((commands) => commands.runCapacityCommand(file, flags)));

  addRemoteFlags(
    addCommand(
      "decisions [vm]",
      "show recent decisions, or why one VM got its answer",
      "decisions --outcome refused --since 1d",
      "decisions 22222222-2222-4222-8222-222222222222",
    ),
  )
    .option("--project <project>", "only this project's")
    .option("--intent <intent>", INTENTS.join(", "))
    .option("--outcome <outcome>", "placed, refused or foreign")
    .option("--host <name>", "only where this was among the best hosts or the nearest misses")
    .option("--since <time>", "such as 90m, 2d or 2030-01-31")
    .option("--limit <count>", "how many (default: 50)")
    .action((vm, flags) => runQuery((commands) => commands.runDecisionsCommand(vm, flags)));

  addSelectorFlag(
    addSourceFlags(
      addCommand(
        "drill [hosts...]",
        "fail these hosts together, or else every host in turn; exits 1 unless all protected VMs come back",
        "drill",
        "drill node009 node019",
        "drill --by rack",
      ),
    ),
  )
    .option("--by <label>", "fail the hosts that share a value of this label together, such as each rack in turn")
    .action((hosts, flags) => runQuery((commands) => commands.runDrillCommand(hosts, flags)));

  addRemoteFlags(
    addCommand("failover", "show what the planner reserves; exits 1 unless all VMs are protected", "failover"),
  ).action((flags) => runQuery((commands) => commands.runFailoverCommand(flags)));
}

export function addJobCommands(addCommand: AddCommand): void {
  addSourceFlags(addCommand("status", "say what is wrong, and what to do; exits 1 if anything is", "status")).action(
    (flags) => runJob((commands) => commands.runStatusCommand(flags)),
  );

  addSourceFlags(
    addCommand("search <text>", "find a host, VM, reservation, project or commitment; exits 1 if none", "search acme"),
  ).action((text, flags) => runJob((commands) => commands.runSearchCommand(text, flags)));

  addSourceFlags(addCommand("vm <id>", "show a VM's host, slots, holds and decisions", "vm 22222222")).action(
    (id, flags) => runJob((commands) => commands.runVmCommand(id, flags)),
  );

  addRemoteFlags(
    addCommand(
      "commit <name>",
      "book a contract whole or not at all, change it, or end it; exits 1 if it does not fit",
      "commit acme-2030 --project acme --flavor g_c4_m16 --count 40 --zone az-a --until 2031-01-01",
      "commit acme-2030 --count 50",
      "commit acme-pool --project acme --flavors 'g_*' --total-cpu 64 --total-memory 256Gi --zone az-a",
      "commit acme-2030 --end",
    ),
  )
    .addOption(createAdminTokenOption())
    .option("--project <project>", "the owner: an ID, a name or DOMAIN/NAME")
    .option("--zone <name>", "an availability zone")
    .option("--count <count>", "how many slots, from 1 to 10000")
    .option("--flavor <name>", "the size of each slot")
    .option("--cpu <cores>", "in place of a flavor")
    .option("--memory <quantity>", "in place of a flavor")
    .option("--resource-group <name>", "in place of a flavor")
    .option("--flavors <patterns>", "book a pool for these flavors, with commas; * and ? are wildcards")
    .option("--total-cpu <cores>", "the size of the pool")
    .option("--total-memory <quantity>", "the size of the pool")
    .option("--domain-id <id>", "the owner's domain, if it is an external customer's")
    .option("--from <date>", "such as 2030-01-31, which is its start in UTC; or none")
    .option("--until <date>", "the same, for the end")
    .option("--max-per-host <count>", "at most this many slots on a host, as an anti-affinity group needs; or none")
    .option("--dry-run", "only say what would be booked")
    .option("--end", "end it now; its VMs go on running")
    .action((name, flags) => runCommitmentCommand((commands) => commands.runCommitCommand(name, flags)));

  addRemoteFlags(
    addCommand(
      "apply",
      "store the Commitments in files as they are written; exits 1 if one is pending or degraded",
      "apply -f contracts/ --dry-run",
      "apply -f acme.yaml",
    ),
  )
    .addOption(createAdminTokenOption())
    .requiredOption(
      "-f, --filename <path>",
      "a file or directory of manifests; - reads standard input",
      (path: string, paths: string[] = []) => [...paths, path],
    )
    .option("--dry-run", "only print the diff, and what would fit")
    .action((flags) => runCommitmentCommand((commands) => commands.runApplyCommand(flags.filename, flags)));

  addSourceFlags(
    addCommand("commitments", "show each commitment's state, and its booked, backed and used slots", "commitments"),
  ).action((flags) => runCommitmentCommand((commands) => commands.runCommitmentsCommand(flags)));

  addSelectorFlag(
    addSourceFlags(
      addCommand(
        "drain [hosts...]",
        "plan the migrations that empty these hosts; exits 1 unless nothing is lost",
        "drain node003",
        "drain -l rack=r2",
      ),
    ),
  ).action((hosts, flags) => runJob((commands) => commands.runDrainCommand(hosts, flags)));

  addVmFlags(
    addSourceFlags(
      addCommand(
        "make-room [file]",
        "find few migrations after which a VM fits; exits 1 if there are none",
        "make-room --flavor m_c128_m1000 --zone az-a",
      ),
    ),
  )
    .option("--hosts <list>", "make room only on one of these, with commas")
    .action((file, flags) => runJob((commands) => commands.runMakeRoomCommand(file, flags)));

  addRemoteFlags(
    addCommand("compare", "show how the answers of a Berth in the shadow differ from the other's", "compare"),
  ).action((flags) => runJob((commands) => commands.runCompareCommand(flags)));
}
