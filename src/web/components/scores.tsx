import type { Explanation } from "../../api/schemas.ts";
import { formatNumber } from "./format.ts";
import type { Column } from "./table.tsx";
import { StackedBar } from "./usage.tsx";

export type HostResult = Explanation["hosts"][number];

/**
 * One column per weigher, each with its own scale. Weigher scores differ by a factor of 100, so a stacked bar would
 * show only the largest.
 */
export function createWeigherColumns(hosts: readonly HostResult[]): Column<HostResult>[] {
  const maxScoreByWeigher = new Map<string, number>();
  for (const { parts: weigherScores = {} } of hosts)
    for (const [weigher, score] of Object.entries(weigherScores))
      maxScoreByWeigher.set(weigher, Math.max(maxScoreByWeigher.get(weigher) ?? 0, Math.abs(score)));
  return [...maxScoreByWeigher].map(([weigher, maxScore]) => ({
    title: weigher,
    renderCell: ({ parts: weigherScores }) => {
      const score = weigherScores?.[weigher];
      if (score === undefined) return undefined;
      return (
        <div class={score === 0 ? "weigher-score muted" : "weigher-score"}>
          <StackedBar segments={[[score < 0 ? "rejected" : "running", Math.abs(score)]]} total={maxScore} />
          {formatNumber(score)}
        </div>
      );
    },
  }));
}

/** Explains why `result` ranks below `topHost`, by naming the weigher with the largest score difference. */
export function describeScoreDifference(result: HostResult, topHost: HostResult): string {
  const [weigher, difference = 0] =
    Object.entries(topHost.parts ?? {})
      .map(([weigherName, score]) => [weigherName, score - (result.parts?.[weigherName] ?? 0)] as const)
      .sort((a, b) => b[1] - a[1])[0] ?? [];
  return difference > 0
    ? `${topHost.host} leads it most in ${weigher}, by ${formatNumber(difference)}`
    : `${topHost.host} comes first with the same score, to three decimals`;
}
