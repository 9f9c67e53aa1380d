// Timing, statistics and number formats that the benchmarks share.

const WARM_UP_ROUNDS = 2;
const MEASURED_ROUNDS = 5;

export const getQuantile = (values, fraction) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * fraction))];
export const getMedian = (values) => getQuantile(values, 0.5);

export const toMib = (bytes) => Math.round(bytes / 2 ** 20);
export const formatSeconds = (durationMs) => `${(durationMs / 1000).toFixed(1)} s`;

export async function measureDuration(operation) {
  const startedAt = performance.now();
  const result = await operation();
  return { result, durationMs: performance.now() - startedAt };
}

/** Runs `operation`. Resolves to its `result`, and the server's `cpuMs` and `maxStallMs` meanwhile, and `peakRss`. */
export async function measureUsage(server, operation, { monitorStalls = true } = {}) {
  const before = await server.getUsage({ monitorStalls });
  const result = await operation();
  const { cpuMs, peakRss, maxStallMs } = await server.getUsage();
  return { result, cpuMs: cpuMs - before.cpuMs, peakRss, maxStallMs };
}

/**
 * Alternates between two measurements, and compares the field `key` of their results. Resolves to the `subject` and
 * `reference` results of the round with the median ratio, and to `ratioText`, which is that ratio and the range.
 */
export async function compareAlternately(measureSubject, measureReference, key) {
  const rounds = [];
  for (let index = 0; index < WARM_UP_ROUNDS + MEASURED_ROUNDS; index++) {
    const subject = await measureSubject();
    const reference = await measureReference();
    if (index >= WARM_UP_ROUNDS) rounds.push({ subject, reference, ratio: subject[key] / reference[key] });
  }
  rounds.sort((a, b) => a.ratio - b.ratio);
  const { subject, reference, ratio } = rounds[Math.floor(MEASURED_ROUNDS / 2)];
  const ratioText = `${ratio.toFixed(2)}x (${rounds[0].ratio.toFixed(2)} to ${rounds.at(-1).ratio.toFixed(2)})`;
  return { subject, reference, ratioText };
}
