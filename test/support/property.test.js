import t from "tap";
import { startProcess, writeScratchFile } from "./process.js";

t.test("a false property fails its own test", async (t) => {
  const imports = { t: "tap", "* as fc": "fast-check", "{ assertProperty }": "./property.js" };
  const testFile = writeScratchFile(
    `${Object.entries(imports)
      .map(([names, specifier]) => `import ${names} from "${import.meta.resolve(specifier)}";`)
      .join("\n")}
    t.test("false property", (t) => assertProperty(t, fc.property(fc.nat(), (value) => value < 5), 100));
    t.test("true property", (t) => assertProperty(t, fc.property(fc.nat(), (value) => value >= 0), 100));`,
    "property.mjs",
  );
  const { code, stdout } = await startProcess(process.execPath, [testFile]).exited;
  t.equal(code, 1);
  t.match(stdout, /^not ok 1 - false property/m);
  t.match(stdout, /^ok 2 - true property/m);
});
