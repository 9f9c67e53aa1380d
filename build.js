// Compiles the server with tsc, and bundles the web page with esbuild, into dist/.
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";

const CLI_PATH = "dist/cli/main.js";

// `npx berth` in this directory installs the package as a link, which runs `prepare`. Skip the build in that case,
// because it would delete dist/ while a demo is running from it.
if (process.env.npm_command !== "exec" || !existsSync(CLI_PATH)) {
  const { build } = await import("esbuild");
  rmSync("dist", { recursive: true, force: true });
  const compilerPath = fileURLToPath(new URL("bin/tsc", import.meta.resolve("typescript/package.json")));
  execFileSync(process.execPath, [compilerPath], { stdio: "inherit" });
  chmodSync(CLI_PATH, 0o755);
  await build({
    entryPoints: ["main.tsx", "page.css", "index.html", "icon.svg"].map((name) => `src/web/${name}`),
    loader: { ".html": "copy", ".svg": "copy" },
    outdir: "dist/web",
    bundle: true,
    minify: true,
    format: "esm",
  });
}
