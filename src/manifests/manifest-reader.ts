import { parseQuantity } from "../domain/quantity.ts";
import type { ResourceName } from "../domain/resources.ts";
import { EMPTY_MAP } from "../util/collections/maps.ts";
import type { JsonObject } from "../util/json.ts";
import { isObject } from "../util/json.ts";

const EMPTY_OBJECT: JsonObject = {};
const RFC_3339_PATTERN = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/i;

/**
 * Typed access to one mapping of a manifest. A field of the wrong type reads as absent and is recorded in `errors`, so
 * that the caller decides whether the error is fatal or only makes the object block its host.
 */
export class ManifestReader {
  readonly raw: JsonObject;
  readonly errors: string[];
  private readonly path: string;

  constructor(raw: JsonObject, errors: string[] = [], path: string = "") {
    this.raw = raw;
    this.errors = errors;
    this.path = path;
  }

  has(key: string): boolean {
    return this.raw[key] !== undefined && this.raw[key] !== null;
  }

  addValidationError(key: string, expected: string): undefined {
    const value = this.raw[key];
    const valueSuffix = typeof value === "string" ? `, not ${JSON.stringify(value.slice(0, 40))}` : "";
    this.errors.push(`${this.path}${key} must be ${expected}${valueSuffix}`);
    return undefined;
  }

  readObject(key: string): ManifestReader {
    const value = this.raw[key];
    if (this.has(key) && !isObject(value)) this.addValidationError(key, "a mapping");
    return new ManifestReader(isObject(value) ? value : EMPTY_OBJECT, this.errors, `${this.path}${key}.`);
  }

  /** Go serializes an unset string as "", so the empty string also reads as absent. */
  readString(key: string): string | undefined {
    const value = this.raw[key];
    if (typeof value === "string") return value || undefined;
    return this.has(key) ? this.addValidationError(key, "a string") : undefined;
  }

  /** Converts to lowercase: Nova's host names may contain uppercase letters, but Kubernetes object names may not. */
  readHostName(key: string): string | undefined {
    return this.readString(key)?.toLowerCase();
  }

  readBoolean(key: string): boolean | undefined {
    if (!this.has(key)) return undefined;
    const value = String(this.raw[key]).toLowerCase();
    return value === "true" || value === "false" ? value === "true" : this.addValidationError(key, "true or false");
  }

  readInteger(key: string): number | undefined {
    if (!this.has(key)) return undefined;
    const value = Number(this.raw[key]);
    return Number.isInteger(value) ? value : this.addValidationError(key, "a whole number");
  }

  readTime(key: string): number | undefined {
    const text = this.readString(key);
    if (text === undefined) return undefined;
    const time = RFC_3339_PATTERN.test(text) ? Date.parse(text) : Number.NaN;
    return Number.isNaN(time) ? this.addValidationError(key, "a time such as 2030-01-31T12:00:00Z") : time;
  }

  readQuantity(resource: ResourceName): number | undefined {
    if (!this.has(resource)) return undefined;
    const example = resource === "cpu" ? "8 or 500m" : "32Gi";
    return (
      parseQuantity(this.raw[resource], resource) ?? this.addValidationError(resource, `a quantity such as ${example}`)
    );
  }

  readStrings(key: string): string[] {
    return this.readList(key, "strings", (item) => typeof item === "string");
  }

  readObjects(key: string): ManifestReader[] {
    const path = `${this.path}${key}[].`;
    return this.readList(key, "mappings", isObject).map((item) => new ManifestReader(item, this.errors, path));
  }

  /** Reads every entry of this mapping with `readValue`, and omits those for which it returns `undefined`. */
  readEntries<T>(readValue: (reader: ManifestReader, key: string) => T | undefined): ReadonlyMap<string, T> {
    const result = new Map<string, T>();
    for (const key of Object.keys(this.raw)) {
      const value = readValue(this, key);
      if (value !== undefined) result.set(key, value);
    }
    return result.size > 0 ? result : EMPTY_MAP;
  }

  private readList<T>(key: string, itemDescription: string, isValidItem: (item: unknown) => item is T): T[] {
    const value = this.raw[key];
    if (Array.isArray(value) && value.every(isValidItem)) return value;
    if (this.has(key)) this.addValidationError(key, `a list of ${itemDescription}`);
    return [];
  }
}
