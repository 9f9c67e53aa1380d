// Label selectors in the syntax of kubectl.
import { ClientError } from "./errors.ts";
import { quoteValue } from "./text-format.ts";

export type LabelSelector = (labels: Readonly<Record<string, string>>) => boolean;

const MAX_SELECTOR_LENGTH = 4096;
const EXISTENCE_PATTERN = /^(!?) *([\w./-]+)$/;
const EQUALITY_PATTERN = /^([\w./-]+) *(!=|==?) *([\w.-]*)$/;
const SET_PATTERN = /^([\w./-]+) +(in|notin) *\(([\w., -]*)\)$/;
const SYNTAX_EXAMPLES = "rack=r1, rack!=r1, rack in (r1,r2), rack or !rack";

/** Ignores inherited properties such as `constructor`. */
export const getLabel = (labels: Readonly<Record<string, string>>, key: string): string | undefined =>
  Object.hasOwn(labels, key) ? labels[key] : undefined;

function parseRequirement(text: string): LabelSelector {
  const [, negation, existenceKey] = EXISTENCE_PATTERN.exec(text) ?? [];
  if (existenceKey) return (labels) => (getLabel(labels, existenceKey) === undefined) === (negation === "!");
  const [, key, operator, valueList] = EQUALITY_PATTERN.exec(text) ?? SET_PATTERN.exec(text) ?? [];
  if (key === undefined || valueList === undefined)
    throw new ClientError(
      `invalid requirement ${quoteValue(text)}: the selector must be like ${SYNTAX_EXAMPLES}, separated by commas`,
    );
  const values: (string | undefined)[] = valueList.split(",").map((value) => value.trim());
  return (labels) => values.includes(getLabel(labels, key)) !== ["!=", "notin"].includes(operator ?? "");
}

export function parseSelector(text: string): LabelSelector {
  if (text.length > MAX_SELECTOR_LENGTH)
    throw new ClientError(`selector has ${text.length} characters; the maximum is ${MAX_SELECTOR_LENGTH}`);
  const requirements = text.split(/,(?![^(]*\))/).map((term) => parseRequirement(term.trim()));
  return (labels) => requirements.every((matchesLabels) => matchesLabels(labels));
}
