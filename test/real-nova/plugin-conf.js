// The nova.conf lines that enable the plugin. They are read from docs/nova.md, so that the tests verify the manual.
import { readFileSync } from "node:fs";

const MANUAL_PAGE = readFileSync(new URL("../../docs/nova.md", import.meta.url), "utf8");

/** The first code block in `language` of docs/nova.md, without its indentation. */
export function getManualCodeBlock(language) {
  const [, indent, block] = new RegExp(`( *)\`\`\`${language}\\n(.*?)\`\`\``, "s").exec(MANUAL_PAGE);
  return block.replace(new RegExp(`^${indent}`, "gm"), "");
}

const formatSection = (sectionName, options) => [
  `[${sectionName}]`,
  ...Object.entries(options).map(([name, value]) => `${name} = ${value}`),
];

/** The options override or extend those of the manual, because oslo.config uses an option's last value. */
export const buildPluginConf = (berthOptions, schedulerOptions = {}) =>
  [
    getManualCodeBlock("ini"),
    ...formatSection("berth", berthOptions),
    ...formatSection("filter_scheduler", schedulerOptions),
    "",
  ].join("\n");
