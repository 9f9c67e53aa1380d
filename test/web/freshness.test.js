import t from "tap";
import { buildNovaBody } from "../support/bodies.js";
import { ControlPlane } from "../support/control-plane.js";
import { buildCommittedSlot, buildHost, toUuid } from "../support/manifests.js";
import { runBerth, waitUntil } from "../support/process.js";
import { TcpProxy } from "../support/tcp-proxy.js";
import { requirePrograms } from "../support/tools.js";
import {
  assertPageShows,
  countSuccessElements,
  getColumnCells,
  getConnectionStatus,
  getStaleAlert,
  serveManifests,
  startBerthForTest,
  startPrefixProxy,
  testInBrowser,
  waitUntilEqual,
  withPage,
} from "./browser.js";

const ALLOW_NETWORK_ERRORS = { expectedErrors: /Failed to load resource/ };

await testInBrowser(t, "stale data is marked as stale", async (t) => {
  await t.test("a drill's verdict is refreshed after back navigation", async (t) => {
    const berth = await startBerthForTest(t, ["demo"]);
    await withPage(t, `${berth.url}/#/failover?hosts=node003`, async (page) => {
      await assertPageShows(t, page, " 0 stranded");
      await page.getByRole("link", { name: "Hosts", exact: true }).click();
      const hosts = (await berth.sendRequest("/hosts?zone=az-a")).json.hosts
        .map(({ name }) => name)
        .filter((name) => name !== "node003");
      let vm = 0;
      for (const size of [64, 16, 4, 1])
        while ((await berth.sendRequest("/scheduler", buildNovaBody(hosts, { vm: ++vm, size }))).json.hosts.length > 0);
      await page.goBack();
      await assertPageShows(t, page, / [1-9]\d* stranded/);
    });
  });

  await t.test("a report that is not polled is marked stale until it is refetched", async (t) => {
    const berth = await serveManifests(t, [buildHost("h1")]);
    const runScenario = async (page) => {
      await assertPageShows(t, page, "The best is h1");
      t.equal(await countSuccessElements(page), 1);
      await berth.sendRequest("/scheduler", buildNovaBody(["h1"], { size: 16 }));
      await page.clock.runFor("00:15");
      await assertPageShows(t, page, "This answer is old");
      t.equal(await countSuccessElements(page), 0);
      await page.getByRole("button", { name: "Ask again" }).click();
      await assertPageShows(t, page, "No host.");
    };
    await withPage(t, `${berth.url}/#/explain?cpu=4&memory=16Gi`, runScenario, {
      beforeLoad: (page) => page.clock.install(),
    });
  });

  await t.test("an unresponsive server raises an alert that persists across navigation", async (t) => {
    const berth = await serveManifests(t);
    await withPage(
      t,
      `${berth.url}/#/hosts/h1`,
      async (page) => {
        await waitUntilEqual(t, () => countSuccessElements(page), 1);
        berth.child.kill("SIGSTOP");
        await assertPageShows(t, page, "Berth cannot be reached: no answer in 6 seconds");
        t.equal(await countSuccessElements(page), 0);
        await page.getByRole("link", { name: "Explain", exact: true }).click();
        await assertPageShows(t, page, "Give a size or a flavor");
        t.match(await getStaleAlert(page), "Berth cannot be reached");
        berth.child.kill("SIGCONT");
        await waitUntilEqual(t, () => getStaleAlert(page), "");
      },
      ALLOW_NETWORK_ERRORS,
    );
  });
});

await testInBrowser(
  t,
  "with an API server",
  async (t) => {
    const controlPlane = await ControlPlane.start();
    t.teardown(() => controlPlane.stop());
    await controlPlane.create(buildHost("h1"), buildHost("h2"), buildCommittedSlot("slot", "h1", 16));
    const isLeader = async (berth) => /^berth_leader 1/m.test((await berth.sendRequest("/metrics")).text);
    const firstReplica = await startBerthForTest(t, ["serve", "--kubeconfig", controlPlane.writeKubeconfig()]);
    await waitUntil(() => isLeader(firstReplica));
    const apiServerProxy = await TcpProxy.start(controlPlane.port);
    t.teardown(() => apiServerProxy.stop());
    const secondReplica = await startBerthForTest(t, [
      "serve",
      "--kubeconfig",
      controlPlane.writeKubeconfig({ port: apiServerProxy.port }),
    ]);
    const url = await startPrefixProxy(t, secondReplica.url);

    await t.test("a follower's page keeps working across a leader change", (t) =>
      withPage(t, `${url}/#/decisions`, async (page) => {
        await firstReplica.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 1 }));
        await waitUntilEqual(t, () => getColumnCells(page, 1), [toUuid(1)]);
        await firstReplica.stop("SIGTERM");
        await waitUntil(() => isLeader(secondReplica));
        await secondReplica.sendRequest("/scheduler", buildNovaBody(["h2"], { vm: 2 }));
        await waitUntilEqual(
          t,
          () => getColumnCells(page, 1),
          [toUuid(2), toUuid(1)],
          "the previous leader's refused decision is still listed",
        );
        await page.getByRole("link", { name: toUuid(1) }).click();
        await page.getByRole("link", { name: "Explain now" }).click();
        await assertPageShows(t, page, "blocked by slot");
        t.equal(await getStaleAlert(page), "");
      }),
    );

    await t.test("when the API server is unreachable, the cache is reported as stale and a drill is unproven", (t) =>
      withPage(t, `${url}/#/failover?hosts=h2`, async (page) => {
        await assertPageShows(t, page, "had failed");
        apiServerProxy.cut();
        await assertPageShows(t, page, /Berth's view of the cluster is \d+ s old/);
        await assertPageShows(t, page, "NOT PROVEN");
        t.equal(await getConnectionStatus(page), "Not live");
        t.equal(await countSuccessElements(page), 0);
        t.match((await runBerth(["hosts", "--url", url])).stderr, /^Warning: Berth's view of the cluster is \d+ s old/);
        apiServerProxy.isAccepting = true;
        await waitUntilEqual(t, () => getStaleAlert(page), "");
      }),
    );
  },
  requirePrograms("chromium", "etcd", "kube-apiserver"),
);
