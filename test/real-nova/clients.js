// Clients for OpenStack's APIs. Each user has a project of the same name.

/** From microversion 2.86, Nova rejects the extra spec `quota:hw_version`. */
const MICROVERSIONS = { compute: "2.85", placement: "1.36" };
const JSON_HEADERS = { "content-type": "application/json", accept: "application/json" };

async function sendRequest(method, url, headers, body) {
  const response = await fetch(url, {
    method,
    // No keep-alive: the server could close an idle connection just as it is reused.
    headers: { ...JSON_HEADERS, connection: "close", ...headers },
    body: body && JSON.stringify(body),
  });
  const { status } = response;
  const text = await response.text();
  if (!response.ok)
    throw Object.assign(new Error(`${method} ${url} responded with ${status}: ${text.slice(0, 300)}`), { status });
  return { headers: response.headers, json: text ? JSON.parse(text) : undefined };
}

/**
 * `identity`, `compute` and `placement` each take `(method, path, body, {user, version})`. They resolve to the
 * response's JSON, or throw an error with its `status`.
 */
export function createClients(urls, password) {
  const sessions = new Map();
  async function getSession(user) {
    if (!sessions.has(user)) {
      const reference = { name: user, domain: { id: "default" } };
      const identity = { methods: ["password"], password: { user: { ...reference, password } } };
      const auth = { identity, scope: { project: reference } };
      const { headers, json } = await sendRequest("POST", `${urls.identity}/auth/tokens`, {}, { auth });
      sessions.set(user, { token: headers.get("x-subject-token"), projectId: json.token.project.id });
    }
    return sessions.get(user);
  }

  function createClient(service) {
    return async (method, path, body, { user = "admin", version = MICROVERSIONS[service] } = {}) => {
      const headers = { "x-auth-token": (await getSession(user)).token };
      if (version) headers["openstack-api-version"] = `${service} ${version}`;
      return (await sendRequest(method, urls[service] + path, headers, body)).json;
    };
  }

  return {
    identity: createClient("identity"),
    compute: createClient("compute"),
    placement: createClient("placement"),
    getProjectId: async (user) => (await getSession(user)).projectId,
    /** The environment variables of the user's openrc file. */
    getAuthEnv: (user) => ({
      OS_AUTH_URL: urls.identity,
      OS_USERNAME: user,
      OS_PASSWORD: password,
      OS_PROJECT_NAME: user,
    }),
  };
}
