// Reads user-supplied text, YAML and JSON files.
import { readFileSync } from "node:fs";
import { FAILSAFE_SCHEMA, loadAll, mergeTag, nullCoreTag, type Schema, type YAMLException } from "js-yaml";
import { ClientError, getErrorMessage } from "./errors.ts";

/** Parses every scalar as a string, so that `0123`, `1e3` and `True` are preserved verbatim. */
const VERBATIM_SCHEMA = FAILSAFE_SCHEMA.withTags(nullCoreTag, mergeTag);

const MESSAGES_BY_ERROR_CODE: Record<string, string> = {
  ENOENT: "no such file",
  EISDIR: "is a directory, not a file",
  EACCES: "permission denied",
  ERR_ENCODING_INVALID_ENCODED_DATA: "is not UTF-8 text; save it as UTF-8",
};

/** A `path` of `-` reads standard input. */
export function readText(path: string): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path === "-" ? 0 : path));
  } catch (error) {
    throw new ClientError(
      `${path}: ${MESSAGES_BY_ERROR_CODE[(error as NodeJS.ErrnoException).code ?? ""] ?? getErrorMessage(error)}`,
    );
  }
}

/**
 * Returns the non-empty documents of a YAML or JSON file. An error gives the line number but no excerpt, because the
 * file may contain credentials.
 */
export function readDocuments(path: string, schema: Schema = VERBATIM_SCHEMA): unknown[] {
  const text = readText(path);
  try {
    // JSON is valid YAML, but `JSON.parse` is much faster. Its errors quote the input, so only the YAML parser's errors
    // are reported.
    return [JSON.parse(text)];
  } catch {}
  try {
    return loadAll(text, { schema }).filter((document) => document !== null && document !== undefined);
  } catch (error) {
    const { reason, mark } = error as Partial<YAMLException>;
    throw new ClientError(
      `${path}${mark ? `, line ${mark.line + 1}` : ""}: not valid YAML or JSON: ${reason ?? getErrorMessage(error)}`,
    );
  }
}
