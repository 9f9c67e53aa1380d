import { existsSync, readdirSync, readFileSync } from "node:fs";
import t from "tap";

const ROOT_URL = new URL("../", import.meta.url);
const DOCUMENT_PATHS = [
  "README.md",
  "CHANGELOG.md",
  ...readdirSync(new URL("docs/", ROOT_URL)).map((name) => `docs/${name}`),
];

const readAnchors = (fileUrl) =>
  [...readFileSync(fileUrl, "utf8").matchAll(/^#+ (.*)/gm)].map(
    ([, heading]) =>
      `#${heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-")}`,
  );

for (const path of DOCUMENT_PATHS.filter((name) => name.endsWith(".md")))
  t.test(`every relative link in ${path} resolves to a file and an anchor`, async (t) => {
    const fileUrl = new URL(path, ROOT_URL);
    const links = [...readFileSync(fileUrl, "utf8").matchAll(/]\((?!https:)([^)]+)\)/g)].map(([, link]) => link);
    const isBroken = (link) => {
      const target = new URL(link, fileUrl);
      return !existsSync(target) || (target.hash !== "" && !readAnchors(target).includes(target.hash));
    };
    t.strictSame(links.filter(isBroken), []);
  });
