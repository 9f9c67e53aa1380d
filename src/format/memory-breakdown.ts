// Formats the components of a host's memory in one unit, and rounds them so that the displayed values sum to its capacity.

import { GIB } from "../domain/resources.ts";

/** Up to this capacity the unit is GiB, so that a host has the same figures in a list, on its own page and in the CLI. */
const MAX_BYTES_SHOWN_IN_GIB = 16 * 1024 * GIB;

export interface MemoryBreakdown {
  readonly capacity: string;
  readonly free: string;
  readonly used: string[];
}

/** `free` and `used` must sum to `capacity`, all in bytes. The largest element of `used` absorbs the rounding error. */
export function formatMemoryBreakdown(capacity: number, free: number, used: readonly number[] = []): MemoryBreakdown {
  const [unit, bytesPerUnit] = capacity > MAX_BYTES_SHOWN_IN_GIB ? ["TiB", 1024 * GIB] : ["GiB", GIB];
  const toHundredths = (bytes: number): number => Math.round((100 * bytes) / bytesPerUnit);
  const formatHundredths = (hundredths: number): string => `${hundredths / 100} ${unit}`;
  const roundingError = used.reduce(
    (remainder, bytes) => remainder - toHundredths(bytes),
    toHundredths(capacity) - toHundredths(free),
  );
  const largestIndex = used.indexOf(Math.max(...used));
  return {
    capacity: formatHundredths(toHundredths(capacity)),
    free: formatHundredths(toHundredths(free)),
    used: used.map((bytes, index) =>
      formatHundredths(toHundredths(bytes) + (index === largestIndex ? roundingError : 0)),
    ),
  };
}
