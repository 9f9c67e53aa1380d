/** A seeded pseudorandom generator, for generated regions and simulations. */
export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(seed, 0x9e3779b1);
  }

  /** Returns a number in [0, 1): a Weyl sequence passed through MurmurHash3's finalizer. */
  nextFloat(): number {
    this.state = (this.state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  nextInteger(limit: number): number {
    return Math.floor(this.nextFloat() * limit);
  }

  nextBoolean(probability: number): boolean {
    return this.nextFloat() < probability;
  }

  pickItem<T>(items: readonly T[]): T {
    return items[this.nextInteger(items.length)] as T;
  }

  shuffleItems<T>(items: readonly T[]): T[] {
    const result = [...items];
    for (let index = result.length - 1; index > 0; index--) {
      const swapIndex = this.nextInteger(index + 1);
      [result[index], result[swapIndex]] = [result[swapIndex] as T, result[index] as T];
    }
    return result;
  }

  nextHex(length: number): string {
    let text = "";
    while (text.length < length)
      text += this.nextInteger(2 ** 32)
        .toString(16)
        .padStart(8, "0");
    return text.slice(0, length);
  }

  nextUuid(): string {
    return [this.nextHex(8), this.nextHex(4), `4${this.nextHex(3)}`, `8${this.nextHex(3)}`, this.nextHex(12)].join("-");
  }
}
