// Stable descending ordering of finite scores. Both functions return indexes into `scores`.

/**
 * Sorting with a comparator costs more than all the filters together. Each score is therefore quantized and packed with
 * its index into one key, and the keys are sorted natively. Only near ties can remain out of order, so the exact sort
 * that follows takes a single pass.
 */
export function sortIndexesByScore(scores: Readonly<Float64Array>): number[] {
  const count = scores.length;
  let [minScore, maxScore] = [Infinity, -Infinity];
  for (let index = 0; index < count; index++) {
    minScore = Math.min(minScore, scores[index] as number);
    maxScore = Math.max(maxScore, scores[index] as number);
  }
  const bucketCount = Math.floor(2 ** 52 / (count + 1));
  const keys = new Float64Array(count);
  for (let index = 0; index < count; index++) {
    const distance = (maxScore - (scores[index] as number)) / (maxScore - minScore) || 0;
    keys[index] = Math.floor(distance * bucketCount) * count + index;
  }
  // Positive doubles have the same order as their bit patterns, and integers sort faster.
  new BigUint64Array(keys.buffer).sort();
  const sortedIndexes: number[] = [];
  let isSorted = true;
  for (let index = 0; index < count; index++) {
    const key = keys[index] as number;
    sortedIndexes.push((key - Math.floor(key / count) * count) | 0);
    isSorted &&=
      index === 0 ||
      (scores[sortedIndexes[index - 1] as number] as number) >= (scores[sortedIndexes[index] as number] as number);
  }
  return isSorted ? sortedIndexes : sortedIndexes.sort((a, b) => (scores[b] as number) - (scores[a] as number));
}

/**
 * The first `count` indexes of `sortIndexesByScore` that satisfy `isEligible`, which is called only for scores above
 * the current `threshold`.
 */
export function selectTopIndexes(
  scores: Readonly<Float64Array>,
  count: number,
  isEligible?: (index: number) => boolean,
): number[] {
  const topIndexes: number[] = [];
  let threshold = count > 0 ? -Infinity : Infinity;
  for (let index = 0; index < scores.length; index++) {
    const score = scores[index] as number;
    if (score <= threshold || (isEligible && !isEligible(index))) continue;
    let insertionIndex = Math.min(topIndexes.length, count - 1);
    for (; insertionIndex > 0 && (scores[topIndexes[insertionIndex - 1] as number] as number) < score; insertionIndex--)
      topIndexes[insertionIndex] = topIndexes[insertionIndex - 1] as number;
    topIndexes[insertionIndex] = index;
    if (topIndexes.length === count) threshold = scores[topIndexes[count - 1] as number] as number;
  }
  return topIndexes;
}
