export interface Project {
  readonly id: string;
  readonly name: string;
  readonly domainId: string;
}

/** Keystone's answer for an ID, a name or `DOMAIN/NAME`. */
export interface ProjectSearch {
  /** Whether Berth's account may read projects. */
  readonly isPermitted: boolean;
  /** A name is unique only within a domain, so it can match several projects. */
  readonly matches: readonly Project[];
  /** If nothing matches: projects whose name starts alike. */
  readonly similar: readonly Project[];
}

/** Keystone generates a project's ID as 32 hexadecimal digits. */
export const looksLikeProjectId = (text: string): boolean => /^[0-9a-f]{32}$/i.test(text);
