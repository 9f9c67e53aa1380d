import { CORE, type ResourceName, type Resources } from "./resources.ts";

const QUANTITY_PATTERN = /^\+?(?=\.?\d)(\d{0,40})(?:\.(\d{0,40}))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d{1,2}))?$/;
const BINARY_PREFIXES = "KMGTPE";
const DECIMAL_EXPONENTS: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const UNIT_EXPONENTS: Record<ResourceName, number> = { cpu: 3, memory: 0 };

/**
 * Parses a Kubernetes quantity into the unit of `Resources`, rounding up as Kubernetes does. Returns `undefined` if
 * `value` is malformed or negative, or if the result is not a safe integer.
 */
export function parseQuantity(value: unknown, resource: ResourceName): number | undefined {
  const match = typeof value === "string" || typeof value === "number" ? QUANTITY_PATTERN.exec(String(value)) : null;
  if (!match) return undefined;
  const [, integer, fraction = "", binaryPrefix, decimalPrefix, power] = match;
  const exponent =
    (DECIMAL_EXPONENTS[decimalPrefix ?? ""] ?? Number(power ?? 0)) + UNIT_EXPONENTS[resource] - fraction.length;
  const digits =
    BigInt(integer + fraction) << BigInt(binaryPrefix ? 10 * (BINARY_PREFIXES.indexOf(binaryPrefix) + 1) : 0);
  const scale = 10n ** BigInt(Math.abs(exponent));
  const amount = Number(exponent >= 0 ? digits * scale : (digits + scale - 1n) / scale);
  return Number.isSafeInteger(amount) ? amount : undefined;
}

/** Formats resources as the shortest exact Kubernetes quantities. */
export function toQuantities({ cpu, memory }: Resources): Record<ResourceName, string> {
  let power = 0;
  while (memory > 0 && memory % 1024 ** (power + 1) === 0) power++;
  return {
    cpu: cpu % CORE === 0 ? String(cpu / CORE) : `${cpu}m`,
    memory: power === 0 ? String(memory) : `${memory / 1024 ** power}${BINARY_PREFIXES[power - 1]}i`,
  };
}

const USER_AMOUNT_PATTERN = /^(\d[\d.]{0,30}|\.\d{1,30})\s*([a-z]*)$/i;

const CPU_UNIT_PATTERN = /^(v?cpus?|cores?|)$/i;

/** As in OpenStack, `G` and `GB` are binary too. */
const MEMORY_UNIT_PATTERN = /^(?:([kmgtp])i?b?|b|bytes|)$/i;

/** Converts a user-entered amount, such as `8 GB`, to a Kubernetes quantity. Returns unrecognized `text` unchanged. */
export function normalizeUserQuantity(text: string, resource: ResourceName): string {
  const [, number, unit = ""] = USER_AMOUNT_PATTERN.exec(text) ?? [];
  if (number === undefined) return text;
  if (resource === "cpu") return CPU_UNIT_PATTERN.test(unit) ? number : text;
  const [unitMatch, prefix] = MEMORY_UNIT_PATTERN.exec(unit) ?? [];
  return unitMatch === undefined ? text : number + (prefix ? `${prefix.toUpperCase()}i` : "");
}
