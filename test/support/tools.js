// Locates the programs that tests run. `npm test` installs the missing ones with scripts/install-tools.js.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";

/** The installation prefix of scripts/install-tools.js. */
export const TOOLS_PREFIX = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "berth", "tools");

export function findProgram(name) {
  const directories = [
    process.env.KUBEBUILDER_ASSETS,
    ...(process.env.PATH ?? "").split(delimiter),
    join(TOOLS_PREFIX, "bin"),
  ];
  return directories
    .filter(Boolean)
    .map((directory) => join(directory, name))
    .find(existsSync);
}

/** Returns tap options that skip a test, with a warning, if one of `names` is missing. With CI set, it throws instead. */
export function requirePrograms(...names) {
  const missingNames = names.filter((name) => !findProgram(name));
  if (missingNames.length === 0) return {};
  const reason = `${missingNames.join(" and ")} not found in KUBEBUILDER_ASSETS or PATH`;
  if (process.env.CI) throw new Error(reason);
  console.error(`SKIPPING TESTS: ${reason}`);
  return { skip: reason };
}
