import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { createResources } from "#berth/domain/resources.ts";
import { readCredentials } from "#berth/openstack/client/credentials.ts";
import { MINUTE, SECOND } from "#berth/util/time.ts";
import { buildHost, toUuid } from "../support/manifests.js";
import { mockMonotonicClock, startOpenStackClient } from "../support/openstack-client.js";
import { waitUntil } from "../support/process.js";

const RETRY_IMMEDIATELY = { "retry-after": "0" };
const HOUR = 60 * MINUTE;
/** After this time, `ServerPoller.refresh` lists all servers again. */
const FULL_LIST_DUE_AFTER_MS = 31 * MINUTE;

const createUuids = (count) => Array.from({ length: count }, (_, index) => toUuid(index));
const buildInventory = (total, reserved = 0, allocation_ratio = 1) => ({ total, reserved, allocation_ratio });

/** Offsets `Date.now` by `offsetMs`, until the test `t` ends. */
function stepWallClock(t, offsetMs) {
  const { now } = Date;
  t.teardown(() => Object.assign(Date, { now }));
  Date.now = () => now() + offsetMs;
}

t.test("readCredentials builds a token request from the OS_* variables", async (t) => {
  const baseEnv = { OS_AUTH_URL: "https://keystone.example/v3/" };
  const userEnv = { OS_USERNAME: "u", OS_USER_DOMAIN_NAME: "D" };
  t.equal(readCredentials({}), undefined);
  t.strictSame(
    readCredentials({ ...baseEnv, ...userEnv, OS_PASSWORD: "p", OS_PROJECT_ID: "i", OS_INTERFACE: "internalURL" }),
    {
      url: "https://keystone.example/v3",
      auth: {
        identity: { methods: ["password"], password: { user: { name: "u", domain: { name: "D" }, password: "p" } } },
        scope: { project: { id: "i" } },
      },
      tls: { ca: undefined, cert: undefined, key: undefined },
      region: undefined,
      interface: "internal",
    },
  );
  t.strictSame(
    readCredentials({
      ...baseEnv,
      OS_APPLICATION_CREDENTIAL_ID: "a",
      OS_APPLICATION_CREDENTIAL_SECRET: "s",
      OS_PROJECT_ID: "i",
    }).auth,
    {
      identity: { methods: ["application_credential"], application_credential: { id: "a", secret: "s" } },
    },
  );
  t.throws(() => readCredentials({ ...baseEnv, ...userEnv }), /OS_PASSWORD/);
  t.throws(
    () => readCredentials({ ...baseEnv, OS_APPLICATION_CREDENTIAL_NAME: "a", OS_APPLICATION_CREDENTIAL_SECRET: "s" }),
    /OS_USERNAME/,
  );
  t.throws(() => readCredentials({ OS_AUTH_URL: "keystone:5000" }), /OS_AUTH_URL/);
});

t.test("lookups are cached, share one login, and renew a revoked token", async (t) => {
  const { api, openstack, lookUp } = await startOpenStackClient(t);
  await openstack.servers.refresh();
  api.servers.set(toUuid(1), { vcpus: 2, host: "H" });
  t.match(
    await Promise.all([
      lookUp("getServer", toUuid(1), 0),
      lookUp("getServer", toUuid(2), 0),
      lookUp("getFlavors").then(({ value }) => value.byName.get("g_x")),
      lookUp("getDomainName", "d1"),
    ]),
    [
      { value: { host: "h", hasTask: false, flavor: { size: createResources(2, 8192) } } },
      { state: "absent" },
      { extraSpecs: { a: "b" } },
      { value: "iaas-shop" },
    ],
  );
  const requestCount = api.requestUrls.length;
  await lookUp("getServer", toUuid(1), 0);
  t.strictSame(
    { loginCount: api.logins.length, requestCount: api.requestUrls.length },
    { loginCount: 1, requestCount },
  );
  api.token = "second";
  api.servers.set(toUuid(1), { vcpus: 8 });
  t.match(await Promise.all([lookUp("getServer", toUuid(1), Date.now()), lookUp("getServer", toUuid(3), 0)]), [
    { value: { flavor: { size: { cpu: 8000 } } } },
    { state: "absent" },
  ]);
  t.equal(api.logins.length, 2);
});

t.test("a lookup fails on any response but a valid server or Nova's own 404", async (t) => {
  const { api, lookUp, getLogOutput } = await startOpenStackClient(t);
  for (const [index, response] of [
    [404, "no route"],
    [500, {}, RETRY_IMMEDIATELY],
    [403, {}],
    [200, { server: { id: "x", status: "UNKNOWN" } }],
  ].entries()) {
    api.intercept = ({ pathname }) => (pathname.includes("servers") ? response : undefined);
    t.strictSame(await lookUp("getServer", toUuid(index), 0), { state: "failed" }, JSON.stringify(response));
  }
  t.strictSame(await lookUp("getServer", "../flavors", 0), { state: "failed" });
  t.match(getLogOutput(), /could not be read/);
  t.notMatch(getLogOutput(), /hunter2|first/, "the log contains neither the password nor the token");
});

t.test("a 404 is trusted only while the account may list all projects' servers", async (t) => {
  const { api, openstack, lookUp, getLogOutput } = await startOpenStackClient(t);
  t.strictSame(await lookUp("getServer", toUuid(1), 0), { state: "failed" }, "before the first list");
  await openstack.servers.refresh();
  api.intercept = ({ searchParams }) => (searchParams.has("all_tenants") ? [403, {}] : undefined);
  t.strictSame(await lookUp("getServer", toUuid(2), 0), { state: "failed" }, "after the admin role is revoked");
  t.match(openstack.authorizationError, /admin role/);
  t.match(getLogOutput(), /used for nothing/);
  api.intercept = () => undefined;
  t.strictSame(
    { result: await lookUp("getServer", toUuid(3), 0), authorizationError: openstack.authorizationError },
    { result: { state: "absent" }, authorizationError: undefined },
  );
});

t.test("a server with an invalid flavor size or host is not cached", async (t) => {
  const { api, openstack } = await startOpenStackClient(t);
  const servers = [{ vcpus: -4 }, { vcpus: 0 }, { vcpus: 1.5 }, { ram: "8" }, { ram: 1e300 }, { host: 7 }, {}];
  for (const [index, server] of servers.entries()) api.servers.set(toUuid(index), server);
  await openstack.servers.refresh();
  t.strictSame(
    Array.from(openstack.servers.getAllServers(), ({ id }) => id),
    [toUuid(servers.length - 1)],
  );
});

t.test("the periodic group list finds a server that joins a group later", async (t) => {
  const { api, openstack } = await startOpenStackClient(t);
  const advanceClock = mockMonotonicClock(t);
  api.servers.set(toUuid(1), {});
  await openstack.servers.refresh();
  api.groups = [{ id: "g", members: [toUuid(1)], policy: "affinity" }];
  advanceClock(50 * SECOND);
  t.notOk(openstack.servers.isCurrent);
  await openstack.servers.refresh();
  t.strictSame(
    { groupId: openstack.servers.getServerGroup(toUuid(1))?.id, isCurrent: openstack.servers.isCurrent },
    { groupId: "g", isCurrent: true },
  );
});

t.test("at most eight requests run concurrently", async (t) => {
  const { api, lookUp } = await startOpenStackClient(t);
  let activeCount = 0;
  let maxActiveCount = 0;
  api.intercept = async () => {
    maxActiveCount = Math.max(maxActiveCount, ++activeCount);
    await sleep(20);
    activeCount--;
  };
  await Promise.all(createUuids(40).map((id) => lookUp("getServer", id, 0)));
  t.ok(maxActiveCount > 1 && maxActiveCount <= 8, `${maxActiveCount} concurrent requests`);
});

t.test("server lists are paginated, and a failed or empty list evicts no reported VM", async (t) => {
  const { api, openstack, setReportedVms } = await startOpenStackClient(t);
  const advanceClock = mockMonotonicClock(t);
  const { servers } = openstack;
  const ids = createUuids(9);
  for (const id of ids) api.servers.set(id, {});
  setReportedVms(ids.slice(1));
  api.groups = ids.map((id) => ({
    id: `g${id}`,
    members: [id],
    policy: "anti-affinity",
    rules: { max_server_per_host: 2 },
  }));
  const countCachedVms = () =>
    ids.filter((id) => servers.getServer(id) && servers.getServerGroup(id)?.maxPerHost === 2).length;

  api.intercept = ({ searchParams }) => (searchParams.has("marker") ? [503, {}, RETRY_IMMEDIATELY] : undefined);
  await t.rejects(servers.refresh(), /503/);
  t.notOk(servers.isComplete, "a partial list does not complete the cache");
  api.intercept = () => undefined;
  await servers.refresh();
  t.strictSame({ isComplete: servers.isComplete, cachedCount: countCachedVms() }, { isComplete: true, cachedCount: 9 });

  await servers.refresh();
  t.match(api.requestUrls.at(-1), /all_tenants=true&changes-since=/, "later refreshes are incremental");
  api.servers.clear();
  api.groups = [];
  advanceClock(FULL_LIST_DUE_AFTER_MS);
  await servers.refresh();
  t.strictSame(
    { cachedCount: countCachedVms(), unreportedServer: servers.getServer(ids[0]) },
    { cachedCount: 8, unreportedServer: undefined },
    "an empty full list evicts only the VM that no Hypervisor reports",
  );
});

t.test("Placement's inventories become limits", async (t) => {
  const { api, openstack, getLimitsByHost } = await startOpenStackClient(t, [
    buildHost("a"),
    buildHost("b", { status: { hypervisorId: "by-id" } }),
    buildHost("c"),
  ]);
  api.providers = {
    "a.example.org": {
      VCPU: buildInventory(10, 1, 1.5),
      PCPU: buildInventory(4),
      MEMORY_MB: buildInventory(8192, 512),
    },
    "by-id": { MEMORY_MB: buildInventory(1024) },
  };
  openstack.start();
  await waitUntil(() => getLimitsByHost().b);
  t.strictSame(getLimitsByHost(), { a: createResources(17, 7680), b: createResources(Infinity, 1024) });
});

t.test("inventories are fetched again when the summary's capacity changes, and otherwise hourly", async (t) => {
  const { api, openstack, ledger, getLimitsByHost } = await startOpenStackClient(t, [buildHost("a"), buildHost("b")]);
  const advanceClock = mockMonotonicClock(t);
  const hosts = ledger.getHosts();
  for (const { name } of hosts)
    api.providers[name] = { VCPU: buildInventory(8), MEMORY_MB: buildInventory(1024), DISK_GB: buildInventory(9) };
  /** Returns the hosts whose inventories were fetched. */
  async function pollProviders() {
    api.requestUrls = [];
    await openstack.providers.refresh(hosts);
    return api.requestUrls.flatMap((url) => /(\w+)\/inventories/.exec(url)?.[1] ?? []);
  }
  t.strictSame(await pollProviders(), ["a", "b"]);
  t.strictSame(
    { fetchedHosts: await pollProviders(), requestCount: api.requestUrls.length },
    { fetchedHosts: [], requestCount: 1 },
    "without changes, one request covers all hosts",
  );
  api.providers.b.VCPU.reserved = 2;
  t.strictSame(
    { fetchedHosts: await pollProviders(), limit: getLimitsByHost().b },
    { fetchedHosts: ["b"], limit: createResources(6, 1024) },
  );
  advanceClock(HOUR);
  t.strictSame((await pollProviders()).sort(), ["a", "b"]);
});

t.test("a poll stops after three consecutive failures, and failing hosts do not starve the others", async (t) => {
  const names = ["a", "b", "c", "d", "e"];
  const { api, openstack, ledger, getLimitsByHost } = await startOpenStackClient(
    t,
    names.map((name) => buildHost(name)),
  );
  const hosts = ledger.getHosts();
  api.providers = Object.fromEntries(names.map((name) => [name, {}]));
  api.intercept = ({ pathname }) => (/\/[abc]\/inventories/.test(pathname) ? [500, {}, RETRY_IMMEDIATELY] : undefined);
  await t.rejects(openstack.providers.refresh(hosts), /500/);
  t.strictSame(Object.keys(getLimitsByHost()), []);
  await t.rejects(openstack.providers.refresh(hosts), /500/);
  t.strictSame(Object.keys(getLimitsByHost()), ["d", "e"]);
});

t.test("a paginated list completes although every third request is throttled, including the login", async (t) => {
  const { api, openstack, requestResults } = await startOpenStackClient(t);
  const ids = createUuids(30);
  for (const id of ids) api.servers.set(id, {});
  api.groups = ids.map((id) => ({ id: `g${id}`, members: [id], policy: "affinity" }));
  api.intercept = () => (api.requestUrls.length % 3 === 1 ? [429, {}, RETRY_IMMEDIATELY] : undefined);
  await openstack.servers.refresh();
  t.equal(ids.filter((id) => openstack.servers.getServer(id) && openstack.servers.getServerGroup(id)).length, 30);
  t.notOk(requestResults.includes(false), "no request counts as failed");
});

t.test("a failing login is attempted five times in total, however many requests wait for it", async (t) => {
  const { api, lookUp } = await startOpenStackClient(t);
  api.intercept = () => [503, {}, RETRY_IMMEDIATELY];
  const results = await Promise.all(createUuids(20).map((id) => lookUp("getServer", id, 0)));
  t.strictSame(new Set(results.map(({ state }) => state)), new Set(["failed"]));
  t.equal(api.requestUrls.length, 5);
});

t.test("requests in backoff do not block other requests, and fail when the client stops", async (t) => {
  const { api, openstack, lookUp } = await startOpenStackClient(t);
  api.intercept = ({ pathname }) => (pathname.includes("servers") ? [429, {}, { "retry-after": "3600" }] : undefined);
  const throttledLookups = Promise.all(createUuids(20).map((id) => lookUp("getServer", id, 0)));
  t.strictSame(await lookUp("getDomainName", "d1"), { state: "found", value: "iaas-shop" });
  const countServerRequests = () => api.requestUrls.filter((url) => url.includes("servers")).length;
  await waitUntil(() => countServerRequests() >= 20);
  openstack.stop();
  t.strictSame(new Set((await throttledLookups).map(({ state }) => state)), new Set(["failed"]));
  t.equal(countServerRequests(), 20, "no request was retried");
});

for (const [direction, offsetMs] of Object.entries({ back: -HOUR, forward: HOUR })) {
  t.test(`when the wall clock steps ${direction}`, async (t) => {
    await t.test("incremental lists miss no change", async (t) => {
      const { api, openstack } = await startOpenStackClient(t);
      api.servers.set(toUuid(1), { host: "before" });
      await openstack.servers.refresh();
      stepWallClock(t, offsetMs);
      for (const host of ["after", "later"]) {
        const changedAt = api.now();
        api.servers.set(toUuid(1), { host });
        await openstack.servers.refresh();
        t.equal(openstack.servers.getServer(toUuid(1)).host, host);
        const changesSince = new URL(api.requestUrls.at(-1), api.url).searchParams.get("changes-since");
        t.ok(Date.parse(changesSince) <= changedAt, "changes-since is not in the future by Nova's clock");
      }
    });

    await t.test("a lookup returns a result that was fetched after notBefore, and caches it", async (t) => {
      const { api, openstack, lookUp } = await startOpenStackClient(t);
      await openstack.servers.refresh();
      t.strictSame(await lookUp("getServer", toUuid(1), 0), { state: "absent" });
      api.servers.set(toUuid(1), {});
      const firstHoldAt = Date.now();
      stepWallClock(t, offsetMs);
      t.equal((await lookUp("getServer", toUuid(1), firstHoldAt)).state, "found");
      api.servers.set(toUuid(1), { host: "moved" });
      await sleep(2);
      const secondHoldAt = Date.now();
      t.equal((await lookUp("getServer", toUuid(1), secondHoldAt)).value.host, "moved");
      const requestCount = api.requestUrls.length;
      for (const notBefore of [firstHoldAt, secondHoldAt])
        t.equal((await lookUp("getServer", toUuid(1), notBefore)).state, "found");
      t.equal(api.requestUrls.length, requestCount);
    });

    await t.test("a token is renewed when it expires, and no sooner", async (t) => {
      const shortLived = await startOpenStackClient(t);
      const longLived = await startOpenStackClient(t);
      shortLived.api.tokenLifetimeMs = 20;
      for (const { lookUp } of [shortLived, longLived]) await lookUp("getServer", toUuid(1), 0);
      stepWallClock(t, offsetMs);
      await sleep(40);
      for (const { lookUp } of [shortLived, longLived]) await lookUp("getServer", toUuid(2), 0);
      t.strictSame(
        { shortLivedLogins: shortLived.api.logins.length, longLivedLogins: longLived.api.logins.length },
        { shortLivedLogins: 2, longLivedLogins: 1 },
      );
    });
  });
}

t.test("subscribers receive each member of a group of 5,000 once, in batches across event-loop turns", async (t) => {
  const { api, openstack } = await startOpenStackClient(t);
  const advanceClock = mockMonotonicClock(t);
  const ids = createUuids(5000);
  api.pageSize = 5001;
  for (const id of ids) api.servers.set(id, {});
  await openstack.servers.refresh();
  const notifiedIds = [];
  let countInTurn = 0;
  let maxCountPerTurn = 0;
  openstack.subscribe((servers) => {
    notifiedIds.push(...servers.map(({ id }) => id));
    countInTurn += servers.length;
    maxCountPerTurn = Math.max(maxCountPerTurn, countInTurn);
    setImmediate(() => (countInTurn = 0));
  });
  /** Returns the IDs of the servers that the subscriber receives as a result. */
  async function setGroupMembers(members) {
    api.groups = [{ id: "big", members, policy: "anti-affinity" }];
    advanceClock(FULL_LIST_DUE_AFTER_MS);
    await openstack.servers.refresh();
    return notifiedIds.splice(0);
  }
  t.strictSame(await setGroupMembers(ids), ids);
  t.ok(maxCountPerTurn <= 500, `${maxCountPerTurn} servers in one turn of the event loop`);
  t.strictSame(await setGroupMembers(ids), [], "an unchanged group causes no notification");
  t.strictSame(await setGroupMembers(ids.slice(1)), [ids[0]], "a VM that leaves the group causes one");
  t.equal(openstack.servers.getServerGroup(ids[0]), undefined);
});

t.test("a project search tells a refusal by Keystone from a failure", async (t) => {
  const { api, lookUp } = await startOpenStackClient(t);
  for (const [status, expected] of [
    [403, { state: "found", value: { isPermitted: false, matches: [], similar: [] } }],
    [404, { state: "found", value: { isPermitted: false, matches: [], similar: [] } }],
    [400, { state: "failed" }],
  ]) {
    api.intercept = ({ pathname }) => (pathname.includes("/projects") ? [status, {}] : undefined);
    t.strictSame(await lookUp("searchProjects", `../a&b ${status}`), expected, `status ${status}`);
  }
  t.match(
    api.requestUrls.find((url) => url.includes("/projects")),
    /\/projects\?name=a%26b\+403&domain_id=\.\.$/,
    "the input stays inside the query's values",
  );
});
