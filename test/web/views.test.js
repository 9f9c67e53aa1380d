import t from "tap";
import { buildNovaBody } from "../support/bodies.js";
import { buildCommittedSlot, buildHost, OWNER_PROJECT, toUuid } from "../support/manifests.js";
import { runBerth, waitUntil } from "../support/process.js";
import {
  assertPageShows,
  getCard,
  getColumnCells,
  getConnectionStatus,
  getField,
  getListedHosts,
  getLocationHash,
  getStaleAlert,
  getTableCells,
  pressKeys,
  serveManifests,
  startBerthForTest,
  startPrefixProxy,
  testInBrowser,
  waitUntilEqual,
  withPage,
} from "./browser.js";

const ALLOW_CLIENT_ERRORS = { expectedErrors: /status of 40[04]/ };
const clickButton = (page, name) => page.getByRole("button", { name, exact: true }).click();
const getCommands = (page) => page.locator(".commands code").allTextContents();

await testInBrowser(t, "the operator views, with the demo region", async (t) => {
  const demo = await startBerthForTest(t, ["demo"]);
  const url = await startPrefixProxy(t, demo.url);
  await waitUntil(async () => (await runBerth(["failover", "--url", demo.url])).code === 0);
  const [{ id: vm }] = (await demo.sendRequest("/hosts/node009")).json.vms;

  await t.test("the home page lists problems, and each links to the affected object", (t) =>
    withPage(t, `${url}/`, async (page) => {
      await waitUntilEqual(t, () => getColumnCells(getCard(page, "What is wrong"), 0), ["host down", "unplaced slot"]);
      await page.getByRole("link", { name: /^Status/ }).click();
      await page.getByRole("link", { name: "node043" }).click();
      await assertPageShows(t, page, "in maintenance (ha)");
    }),
  );

  await t.test("the search finds every kind of object from any view", (t) =>
    withPage(t, `${url}/#/hosts`, async (page) => {
      await getField(page, "Search").fill("commitment-too-large");
      await waitUntilEqual(t, () => getTableCells(getCard(page, "Matches")), [
        ["reservation", "commitment-too-large", "committed, unplaced"],
      ]);
      await getField(page, "Search").blur();
      for (const [searchText, hash, text] of [
        ["commitment-too-large", "#/reservations?name=commitment-too-large", "has no host (NoHostsFound"],
        [vm.slice(0, 13).toUpperCase(), `#/vms/${vm}`, "node009"],
        ["umbrella-2030", "#/reservations?commitment=umbrella-2030", "12 reservations"],
        ["acme", "#/reservations?project=acme", "commitment-acme"],
        ["NODE041", "#/hosts/node041", "commitment-acme"],
      ]) {
        await pressKeys(page, "/");
        await page.keyboard.type(`${searchText}\n`);
        await waitUntilEqual(t, () => getLocationHash(page), hash);
        await assertPageShows(t, page, text);
      }
    }),
  );

  await t.test("unplaced reservations are listed first, and commitments show their usage", (t) =>
    withPage(t, `${url}/#/reservations`, async (page) => {
      await waitUntilEqual(t, async () => (await getColumnCells(page, 0))[0], "commitment-too-large");
      await page.getByRole("link", { name: "Commitments" }).click();
      await page.getByRole("link", { name: "umbrella-2030" }).click();
      const [{ booked, backed, used }] = (await demo.sendRequest("/commitments")).json.commitments;
      t.strictSame((await getTableCells(page))[0].slice(5, 8).map(Number), [booked, backed, used]);
      t.strictSame(await getColumnCells(page, 1), ["active", "scheduled"]);
      await assertPageShows(t, page, "berth commit umbrella-2030 --end");
    }),
  );

  await t.test("the drain and make-room views show the same commands as the CLI", (t) =>
    withPage(t, `${url}/#/hosts/node003`, async (page) => {
      const getCliCommands = async (...args) =>
        (await runBerth([...args, "--url", demo.url])).stdout.match(/^openstack .*/gm);
      await page.getByRole("link", { name: "Can it be drained?" }).click();
      await waitUntilEqual(t, () => getCommands(page), await getCliCommands("drain", "node003"));
      await page.goto(`${url}/#/explain?flavor=m_c128_m1000&zone=az-a`);
      await clickButton(page, "Find migrations that make room");
      const expectedCommands = await getCliCommands("make-room", "--flavor", "m_c128_m1000", "--zone", "az-a");
      await waitUntilEqual(t, () => getCommands(page), expectedCommands);
      await page.getByRole("link", { name: "Make room" }).click();
      await waitUntilEqual(t, () => getCommands(page), expectedCommands);
      await waitUntilEqual(t, () => getColumnCells(getCard(page, "Room in each zone"), 1), ["21", "20"]);
      await page.goto(`${url}/#/drain?selector=topology.kubernetes.io/zone=az-a`);
      await assertPageShows(t, page, "NOT POSSIBLE");
      t.strictSame(await getCommands(page), []);
    }),
  );

  await t.test("a drill with stranded VMs shows no success banner", async (t) => {
    const hosts = (await demo.sendRequest("/hosts?zone=az-b")).json.hosts.slice(0, 9).map(({ name }) => name);
    await withPage(t, `${url}/#/failover?hosts=${hosts}`, async (page) => {
      await assertPageShows(t, page, "would be stranded");
      t.equal(await page.locator(".banner.success").count(), 0);
      t.equal((await getColumnCells(getCard(page, "Drill"), 1))[0], "stranded");
    });
  });

  await t.test("the VM query accepts informal units, and suggests corrections for misspelled names", (t) =>
    withPage(
      t,
      `${url}/#/explain?cpu=4&memory=16Gi`,
      async (page) => {
        await assertPageShows(t, page, "4 CPU, 16 GiB");
        await getField(page, "or a flavor").fill("g_c32_m128");
        await clickButton(page, "Explain");
        await assertPageShows(t, page, "g_c32_m128 (32 CPU, 127.98 GiB)");
        const [{ id: vmOnFirstHost }] = (await demo.sendRequest("/hosts/node001")).json.vms;
        for (const [query, text] of [
          ["cpu=8 vCPU&memory=1000 GiB", "8 CPU, 1000 GiB"],
          ["flavor=m_c128_m1000&project=acmee&zone=az-a", "the nearest that has some is acme."],
          ["cpu=4&memory=16Gi&traits=!CUSTOM_HANA", "the nearest is CUSTOM_HANA_EXCLUSIVE_HOST"],
          [`intent=rebuild&vm=${vmOnFirstHost}`, "1 of 1 host accepted. The best is node001."],
        ]) {
          await page.goto(`${url}/#/explain?${query}`);
          await assertPageShows(t, page, text);
        }
      },
      ALLOW_CLIENT_ERRORS,
    ),
  );

  await t.test("a 404 response does not raise the stale alert", (t) =>
    withPage(
      t,
      `${url}/#/hosts/nope`,
      async (page) => {
        await assertPageShows(t, page, "No such host");
        await page.goto(`${url}/#/vms/nope`);
        await assertPageShows(t, page, "No such VM");
        await page.goto(`${url}/#/comparison`);
        await assertPageShows(t, page, "Not in the shadow");
        t.equal(await getStaleAlert(page), "");
        t.equal(await getConnectionStatus(page), "Live");
      },
      ALLOW_CLIENT_ERRORS,
    ),
  );

  await t.test("shadow mode shows the comparison view", async (t) => {
    const shadow = await startBerthForTest(t, ["demo", "--shadow"]);
    await withPage(t, shadow.url, async (page) => {
      await page.getByRole("link", { name: "Comparison" }).click();
      await assertPageShows(t, page, "30 calls compared");
      const { intoReservedRoom } = (await shadow.sendRequest("/comparison")).json;
      t.ok(intoReservedRoom > 0);
      t.strictSame(
        (await getTableCells(getCard(page, "compared"))).find(([name]) => name === "placed in reserved room")[1],
        `${intoReservedRoom}`,
      );
    });
  });
});

await testInBrowser(t, "host names and amounts", async (t) => {
  await t.test("Enter opens the exact match, and host names are in natural sort order", async (t) => {
    const { url } = await serveManifests(
      t,
      ["kvm10", "gpu-kvm1", "kvm2", "kvm1"].map((name) => buildHost(name)),
    );
    await withPage(t, url, async (page) => {
      await waitUntilEqual(t, () => getListedHosts(page), ["gpu-kvm1", "kvm1", "kvm2", "kvm10"]);
      await getField(page, "Search").fill("kvm1");
      await pressKeys(page, "Enter");
      await waitUntilEqual(t, () => getLocationHash(page), "#/hosts/kvm1");
    });
  });

  await t.test("a long host name is not clipped at any viewport width", async (t) => {
    const names = [1, 2].map((number) => `compute-memory-optimised.bb091.eu-de-1.example-00${number}`);
    const { url } = await serveManifests(
      t,
      names.map((name) => buildHost(name)),
    );
    const isUnclipped = (link) => {
      const [text, cell, row] = [link, link.parentElement, link.closest("tr")].map((element) =>
        element.getBoundingClientRect(),
      );
      return text.right <= cell.right && text.bottom <= row.bottom && text.top >= row.top;
    };
    for (const width of [360, 1024, 1600])
      await withPage(
        t,
        url,
        async (page) =>
          t.ok(await page.getByRole("link", { name: names[1] }).evaluate(isUnclipped), `width ${width} px`),
        { viewport: { width, height: 700 } },
      );
  });

  await t.test("an oversubscribed host shows the same negative free amount in every view", async (t) => {
    const berth = await serveManifests(t);
    t.match((await berth.sendRequest("/hosts/h3", undefined, { accept: "text/plain" })).text, /^= free +-4 +-16 GiB$/m);
    await withPage(t, `${berth.url}/#/hosts?q=h3`, async (page) => {
      await assertPageShows(t, page, "-16 GiB of 64 GiB");
      await page.getByRole("link", { name: "h3" }).click();
      await waitUntilEqual(t, () => getCard(page, "Memory").locator("dd").allTextContents(), [
        "80 GiB",
        "0 GiB",
        "0 GiB",
        "0 GiB",
        "-16 GiB",
      ]);
    });
  });

  await t.test("the capacity count for a pasted request is consistent with its verdict", async (t) => {
    const { url } = await serveManifests(t, [buildHost("h1"), buildCommittedSlot("slot", "h1", 16)]);
    await withPage(t, `${url}/#/explain/nova`, async (page) => {
      await page
        .getByLabel("as JSON")
        .fill(
          JSON.stringify(buildNovaBody(["h1"], { project: OWNER_PROJECT, extraSpecs: { "quota:hw_version": null } })),
        );
      await clickButton(page, "Explain");
      await assertPageShows(t, page, "No host.");
      await waitUntilEqual(t, () => getTableCells(getCard(page, "How many more fit")), [["az-a", "1", "0", "0"]]);
    });
  });
});

await testInBrowser(t, "decisions", async (t) => {
  const manifests = [buildHost("h1", { vms: { 1: 1 } }), buildHost("h2")];
  const antiAffinityRequest = {
    vm: 7,
    project: OWNER_PROJECT,
    group: { policy: "anti-affinity", members: [1], hosts: ["h1"] },
  };

  await t.test("a real decision is preferred to a dry run, and is replayed with its original request", async (t) => {
    const berth = await serveManifests(t, manifests);
    await berth.sendRequest("/scheduler", buildNovaBody(["h1"], antiAffinityRequest));
    await berth.sendRequest("/scheduler?dryRun=true", buildNovaBody(["h2"], { vm: 7 }));
    let replayHash;
    await withPage(t, `${berth.url}/#/decisions/${toUuid(7)}`, async (page) => {
      await assertPageShows(t, page, "No host. The server-group filter");
      await page.getByRole("link", { name: "Explain now" }).click();
      await assertPageShows(t, page, "As of");
      await assertPageShows(t, page, "No host. The server-group filter");
      replayHash = await getLocationHash(page);
    });
    const restartedBerth = await serveManifests(t, manifests);
    await restartedBerth.sendRequest("/scheduler", buildNovaBody(["h2"], { vm: 7 }));
    await withPage(t, `${restartedBerth.url}/${replayHash}`, (page) =>
      assertPageShows(t, page, "That decision is no longer in the history."),
    );
  });

  await t.test("a row shows its result for the filtered host, and keeps its position on hover", async (t) => {
    const berth = await serveManifests(t, manifests);
    await berth.sendRequest("/scheduler", buildNovaBody(["h1"], antiAffinityRequest));
    await withPage(t, `${berth.url}/#/decisions?host=h1`, async (page) => {
      await page.getByText("a near miss, rejected by server-group").hover();
      await berth.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 8 }));
      await assertPageShows(t, page, "2 decisions");
      t.strictSame(await getColumnCells(page, 1), [toUuid(7)]);
      await page.getByRole("heading", { level: 1 }).hover();
      await waitUntilEqual(t, () => getColumnCells(page, 1), [toUuid(8), toUuid(7)]);
      await assertPageShows(t, page, "the first choice");
    });
  });
});
