import { LRUCache } from "lru-cache";

const compileLiteral = (text: string): string => text.split("?").map(RegExp.escape).join(".");

function compileGlob(glob: string): RegExp {
  const [first, ...rest] = glob.split(/\*+/).map(compileLiteral);
  const last = rest.pop();
  // A lookahead with a backreference is atomic, so the time is linear in the number of wildcards.
  const middle = rest.map((source, index) => `(?=(.*?${source}))(?:\\${index + 1})`).join("");
  return new RegExp(`^${first}${middle}${last === undefined ? "" : `.*${last}`}$`, "s");
}

const patternCache = new LRUCache<string, RegExp>({ max: 10_000, memoMethod: compileGlob });

/** In `glob`, `*` matches any text and `?` any one character. */
export const matchesGlob = (text: string, glob: string): boolean => patternCache.memo(glob).test(text);

export const hasWildcard = (text: string): boolean => /[*?]/.test(text);
