// Finds Keystone projects by ID, name or `DOMAIN/NAME`.
import type { Project, ProjectSearch } from "../../domain/project.ts";
import { looksLikeProjectId } from "../../domain/project.ts";
import { requireObjectList } from "../../util/validators.ts";
import type { Session } from "./session.ts";
import { StatusError } from "./session.ts";

interface RawProject {
  readonly id: string;
  readonly name: string;
  readonly domain_id: string;
}

/** A typo is seldom in the first characters of a name, and a filter on them keeps the list of suggestions short. */
const SUGGESTION_PREFIX_LENGTH = 2;

/** The identity endpoint answered 404 for the list of projects, as a proxy does that exposes only its tokens. */
class NoProjectApiError extends Error {}

const toProject = ({ id, name, domain_id }: RawProject): Project => ({ id, name, domainId: domain_id });

async function listProjects(session: Session, filter: Record<string, string>): Promise<Project[]> {
  const body = await session.get<{ projects?: RawProject[] }>("identity", `/projects?${new URLSearchParams(filter)}`);
  if (!body) throw new NoProjectApiError();
  return requireObjectList(body.projects, "identity", "projects").map(toProject);
}

async function findById(session: Session, id: string): Promise<Project[]> {
  // Any other text, such as "..", could address another route.
  if (!/^[\w-]{1,64}$/.test(id)) return [];
  const body = await session.get<{ project?: RawProject }>("identity", `/projects/${id}`);
  return body?.project ? [toProject(body.project)] : [];
}

/** The domain may be given by its name or its ID. */
async function findInDomain(session: Session, input: string): Promise<Project[]> {
  const [, domain, name] = /^([^/]+)\/(.+)$/s.exec(input) ?? [];
  if (!domain || !name) return [];
  const query = new URLSearchParams({ name: domain });
  const body = await session.get<{ domains?: { id: string }[] }>("identity", `/domains?${query}`);
  return listProjects(session, { name, domain_id: body?.domains?.[0]?.id ?? domain });
}

export async function searchProjects(session: Session, input: string): Promise<ProjectSearch> {
  const byName = (): Promise<Project[]> => listProjects(session, { name: input });
  const searches = looksLikeProjectId(input)
    ? [() => findById(session, input.toLowerCase()), byName]
    : [() => findInDomain(session, input), byName, () => findById(session, input)];
  try {
    for (const search of searches) {
      const matches = await search();
      if (matches.length > 0) return { isPermitted: true, matches, similar: [] };
    }
    const prefix = input.slice(input.indexOf("/") + 1).slice(0, SUGGESTION_PREFIX_LENGTH);
    return { isPermitted: true, matches: [], similar: await listProjects(session, { name__istartswith: prefix }) };
  } catch (error) {
    if (error instanceof NoProjectApiError || (error instanceof StatusError && error.status === 403))
      return { isPermitted: false, matches: [], similar: [] };
    throw error;
  }
}
