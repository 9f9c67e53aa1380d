// Enforces the layers of docs/architecture.md on the imports of src/, type imports included.
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";

const SOURCE_DIRECTORY = join(import.meta.dirname, "../src");
/** A directory imports only from earlier rows. */
const LAYERS = [
  ["util"],
  ["domain"],
  ["config", "manifests"],
  ["ledger"],
  ["scheduler", "nova", "store"],
  ["cache", "openstack", "api"],
  ["controllers", "mirror"],
  ["simulation", "history", "format"],
  ["services"],
  ["reports"],
  ["app"],
  ["http", "demo"],
  ["cli", "web"],
];
const WEB_DEPENDENCIES = ["web", "api", "format", "domain", "util"];

const getTopDirectory = (path) => path.split("/")[0];
const getLayerIndex = (path) => LAYERS.findIndex((layer) => layer.includes(getTopDirectory(path)));

const files = globSync("**/*.{ts,tsx}", { cwd: SOURCE_DIRECTORY });
const imports = files.flatMap((from) =>
  readFileSync(join(SOURCE_DIRECTORY, from), "utf8")
    .matchAll(/(?:^(?:import|export|})[^"\n]* from |^import |\bimport\()"([^"]+)"/gm)
    .map(([, specifier]) => ({ from, specifier, to: specifier.startsWith(".") && join(dirname(from), specifier) }))
    .toArray(),
);
const internalImports = imports.filter(({ to }) => to && !to.startsWith(".."));
const formatImports = (matches) => matches.map(({ from, specifier }) => `${from} imports ${specifier}`);

/** Returns one cycle of the graph as a list of nodes, or undefined if it has none. */
function findCycle(edges) {
  const edgesByNode = Map.groupBy(edges, ({ from }) => from);
  const acyclicNodes = new Set();
  function visit(path) {
    const node = path.at(-1);
    if (path.indexOf(node) < path.length - 1) return path.slice(path.indexOf(node));
    if (acyclicNodes.has(node)) return undefined;
    for (const { to } of edgesByNode.get(node) ?? []) {
      const cycle = visit([...path, to]);
      if (cycle) return cycle;
    }
    acyclicNodes.add(node);
  }
  return edgesByNode
    .keys()
    .map((node) => visit([node]))
    .find(Boolean);
}

t.test("every file is in a layer, and every relative import is read", async (t) => {
  t.strictSame(
    files.filter((file) => getLayerIndex(file) < 0),
    [],
  );
  t.strictSame(formatImports(internalImports.filter(({ to }) => !files.includes(to))), []);
  t.strictSame(
    files.filter((file) => !imports.some(({ from, to }) => from === file || to === file)),
    [],
  );
});

t.test("a directory imports only from lower layers", async (t) => {
  const violations = internalImports.filter(
    ({ from, to }) => getTopDirectory(from) !== getTopDirectory(to) && getLayerIndex(to) >= getLayerIndex(from),
  );
  t.strictSame(formatImports(violations), []);
});

t.test("the web page imports only code that runs in a browser", async (t) => {
  const violations = internalImports.filter(
    ({ from, to }) => getTopDirectory(from) === "web" && !WEB_DEPENDENCIES.includes(getTopDirectory(to)),
  );
  t.strictSame(formatImports(violations), []);
});

t.test("only store/kubernetes imports the Kubernetes library", async (t) => {
  const importers = imports.filter(({ specifier }) => specifier.startsWith("@kubernetes/"));
  t.strictSame([...new Set(importers.map(({ from }) => dirname(from)))], ["store/kubernetes"]);
});

t.test("there is no import cycle between files, or between controllers", async (t) => {
  t.strictSame(
    findCycle([
      { from: "a", to: "b" },
      { from: "b", to: "a" },
    ]),
    ["a", "b", "a"],
    "a cycle would be found",
  );
  t.equal(findCycle(internalImports), undefined);
  const controllerEdges = internalImports
    .map(({ from, to }) => ({ from: dirname(from), to: dirname(to) }))
    .filter(({ from, to }) => from !== to && from.startsWith("controllers") && to.startsWith("controllers"));
  t.equal(findCycle(controllerEdges), undefined);
});
