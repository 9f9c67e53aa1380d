import { join } from "node:path";
import t from "tap";
import { buildNovaBody, loadCapture } from "../support/bodies.js";
import { buildCommittedSlot, buildHost, OWNER_PROJECT, toUuid } from "../support/manifests.js";
import { runBerth, SCRATCH_DIRECTORY, waitUntil, writeScratchFile } from "../support/process.js";
import {
  assertPageShows,
  DEFAULT_MANIFESTS,
  getCard,
  getColumnCells,
  getCpuBar,
  getField,
  getFocusedText,
  getListedHosts,
  getLocationHash,
  getScrollTop,
  getSegmentWidths,
  getTableCells,
  pressKeys,
  serveManifests,
  startBerthForTest,
  startHttpServer,
  startPrefixProxy,
  tabToElement,
  testInBrowser,
  waitUntilEqual,
  withPage,
} from "./browser.js";

await testInBrowser(t, "the web page", async (t, browser) => {
  /** Shared by the tests that do not change the server's state. */
  const { url } = await serveManifests(t);

  await t.test("renders a usage bar for each host, and the totals", (t) =>
    withPage(t, `${url}/#/hosts`, async (page) => {
      await waitUntilEqual(t, () => getListedHosts(page), ["h1", "h2", "h3", "h4"]);
      t.strictSame(await getSegmentWidths(getCpuBar(page, "h1")), ["running 25%", "committed 50%", "free 25%"]);
      t.strictSame(await getSegmentWidths(getCpuBar(page, "h2")), ["running 12.5%", "failover 25%", "free 62.5%"]);
      t.strictSame(await getSegmentWidths(getCpuBar(page, "h3")), ["running 100%", "over 20%"]);
      t.strictSame(await getSegmentWidths(getCpuBar(page, "h4")), ["unusable 100%"]);
      t.equal(await getCpuBar(page, "h1").getAttribute("aria-label"), "CPU: running 4, committed 8, free 4");
      t.strictSame(await getColumnCells(page, 7), ["", "", "oversubscribed", "in maintenance (manual)"]);
      t.strictSame(await getCard(page, "CPU").locator("dd").allTextContents(), ["26", "8", "4", "0", "26"]);
      await assertPageShows(t, page, "Oversubscribed by 16 GiB");
      await assertPageShows(t, page, "Free, but on a host in trouble: 16 cores");
    }),
  );

  await t.test("searches, filters and sorts, and stores that state in the URL", (t) =>
    withPage(t, `${url}/#/hosts`, async (page) => {
      await page.getByRole("button", { name: "CPU free" }).click();
      await waitUntilEqual(t, () => getListedHosts(page), ["h4", "h2", "h1", "h3"]);
      await page.getByRole("button", { name: "CPU free" }).click();
      await page.getByLabel("Zone").selectOption("az-a");
      t.equal(await getLocationHash(page), "#/hosts?sort=cpu-free&zone=az-a");
      await page.reload();
      await waitUntilEqual(t, () => getListedHosts(page), ["h1", "h2"]);
      await page.getByLabel("Zone").selectOption("");
      await page.getByLabel("In trouble").check();
      t.strictSame(await getListedHosts(page), ["h3", "h4"]);
      await getField(page, "Search").fill("MAINT");
      t.strictSame(await getListedHosts(page), ["h4"]);
      await getField(page, "Search").fill("h9");
      await assertPageShows(t, page, "No host, VM, reservation, project or commitment has that in its name.");
      await page.goto(`${url}/#/constructor/%`);
      await assertPageShows(t, page, "No such view");
    }),
  );

  await t.test("supports keyboard navigation from the host table to a host, to an explanation and back", (t) =>
    withPage(t, `${url}/#/hosts`, async (page) => {
      await assertPageShows(t, page, "4 hosts");
      await pressKeys(page, "/", "h", "ArrowDown", "End");
      t.equal(await getFocusedText(page), "h4");
      await pressKeys(page, "Home", "ArrowDown", "Enter");
      const expectedRow = [
        "spare",
        "failover",
        "ready",
        "4 CPU, 16 GiB",
        "4 CPU, 16 GiB",
        "kept for the evacuation of 1 VM",
      ];
      await waitUntilEqual(t, () => getTableCells(getCard(page, "Reservations")), [expectedRow]);
      t.equal(await page.title(), "h2 · Berth");

      await pressKeys(page, "Tab", "Enter");
      await assertPageShows(t, page, "whether it would land on h2");
      await tabToElement(page, getField(page, "CPU"));
      await page.keyboard.type("12");
      await pressKeys(page, "Tab");
      await page.keyboard.type("8Gi\n");
      await assertPageShows(t, page, "h2 was rejected by capacity");

      for (const hash of ["#/explain?host=h2", "#/hosts/h2", "#/hosts?q=h"]) {
        await page.goBack();
        t.equal(await getLocationHash(page), hash);
      }
      await waitUntilEqual(t, () => getFocusedText(page), "h2", "back navigation restores the focus");
      await pressKeys(page, "ArrowUp", "Enter");
      await waitUntilEqual(t, () => getColumnCells(getCard(page, "VMs"), 0), [toUuid(1)]);
    }),
  );

  await t.test("explains a placement", (t) =>
    withPage(t, `${url}/#/explain?cpu=4&memory=16Gi&project=${OWNER_PROJECT}`, async (page) => {
      await assertPageShows(t, page, "2 of 4 hosts accepted. The best is h1, in slot slot.");
      const funnel = await getTableCells(getCard(page, "Filters"));
      t.strictSame(funnel.at(0), ["offered", "", "", "4"]);
      t.strictSame(funnel.at(-1), ["capacity", "", "−1", "2"]);
      await waitUntilEqual(t, () => getTableCells(getCard(page, "How many more fit")), [
        ["az-a", "2", "3", "5"],
        ["az-b", "1", "0", "0"],
      ]);
      const getWeigherBar = (name) => getCard(page, "Accepted").locator(`[data-key="h1"] [data-title="${name}"] .bar`);
      t.strictSame(await getSegmentWidths(getWeigherBar("committedSlot")), ["running 100%"]);
      t.strictSame(
        await getSegmentWidths(getWeigherBar("memoryBalance")),
        ["running 40%"],
        "each weigher has its own scale",
      );

      await page.getByLabel("Rejected by").selectOption("in-service");
      t.strictSame(await getColumnCells(getCard(page, "Rejected"), 0), ["h4"]);
      await getField(page, "Why not on").fill("h2");
      await assertPageShows(t, page, "h2 fits, but ranks 2: h1 leads it most in committedSlot, by 100.");
      await page.reload();
      await assertPageShows(t, page, "h2 fits, but ranks 2");
    }),
  );

  await t.test("shows the API's errors", (t) =>
    withPage(
      t,
      url,
      async (page) => {
        for (const [hash, message] of [
          ["explain?cpu=4&memory=16", "its unit is probably missing; write it like 16Gi"],
          ["hosts/h9", "no Hypervisor and no reservation names the host h9"],
          ["decisions/none", "no recent decision for VM none matches"],
          ["failover?hosts=h9", "there is no Hypervisor h9"],
        ]) {
          await page.goto(`${url}/#/${hash}`);
          await assertPageShows(t, page, message);
        }
        await assertPageShows(t, page, "The planner is not running: failover.flavors names no flavor.");
      },
      { expectedErrors: /status of 40[04]/ },
    ),
  );

  await t.test("explains a pasted request, and does not persist it", (t) =>
    withPage(t, `${url}/#/explain/nova`, async (page) => {
      const requestedUrls = [];
      page.on("request", (request) => requestedUrls.push(request.url()));
      const submitRequest = async (body) => {
        await page.getByLabel("as JSON").fill(JSON.stringify({ ...body, context: { auth_token: "secret-token" } }));
        await page.getByRole("button", { name: "Explain" }).click();
      };
      await submitRequest(buildNovaBody(["h1", "h2"], { size: 8 }));
      await assertPageShows(t, page, "1 of 2 hosts accepted. The best is h2.");
      await waitUntilEqual(t, () => getTableCells(getCard(page, "How many more fit")), [["az-a", "2", "1", "1"]]);
      await submitRequest({
        ...buildNovaBody([], { extraSpecs: { "trait:CUSTOM_RARE": "required" } }),
        hosts: undefined,
      });
      await assertPageShows(t, page, "The traits filter rejected the last 2 hosts.");
      await waitUntilEqual(t, () => getTableCells(getCard(page, "How many more fit")), [["az-a", "0", "0", "0"]]);
      await submitRequest(loadCapture("rebuild"));
      await assertPageShows(t, page, "rebuild, since");

      t.notMatch(requestedUrls.join(), /secret-token/);
      t.equal(await getLocationHash(page), "#/explain/nova");
      t.strictSame(await page.context().storageState(), { cookies: [], origins: [] });
      t.equal(await page.evaluate(() => sessionStorage.length), 0);
      await page.reload();
      t.equal(await page.getByLabel("as JSON").inputValue(), "");
    }),
  );

  await t.test("polls for new decisions, and opens one", async (t) => {
    const berth = await serveManifests(t);
    await berth.sendRequest("/scheduler", buildNovaBody(["h1", "h2"], { vm: 7, size: 12 }));
    await withPage(t, `${berth.url}/#/decisions`, async (page) => {
      await page.getByRole("link", { name: toUuid(7) }).focus();
      await berth.sendRequest("/scheduler", buildNovaBody(["h1", "h2"], { vm: 7, project: OWNER_PROJECT }));
      await waitUntilEqual(t, () => getColumnCells(page, 2), ["placed", "refused"]);
      await pressKeys(page, "Enter");
      await assertPageShows(t, page, "No host. The capacity filter rejected the last 2 hosts.");
      t.match(await getColumnCells(getCard(page, "Rejected"), 2), [/blocked by spare/, /blocked by slot/]);
      await getCard(page, "Other decisions")
        .getByRole("link", { name: toUuid(7) })
        .click();
      await assertPageShows(t, page, `hold-${toUuid(7)}-h1`);

      await page.getByRole("link", { name: "Decisions", exact: true }).click();
      await getField(page, "Project").fill(OWNER_PROJECT);
      await pressKeys(page, "Enter");
      await waitUntilEqual(t, () => getColumnCells(page, 2), ["placed"]);
      await getField(page, "VM ID").fill(toUuid(7));
      await pressKeys(page, "Enter");
      await assertPageShows(t, page, "The best is h1");
    });
  });

  await t.test("runs a drill in the demo, beside the planner's summary", async (t) => {
    const berth = await startBerthForTest(t, ["demo"]);
    const runDrill = async () => (await berth.sendRequest("/drill", { hosts: ["node009"] })).json;
    await waitUntil(async () => (await runDrill()).placed.some((vm) => vm.protected));
    await withPage(t, `${berth.url}/#/hosts/node009`, async (page) => {
      await page.getByRole("link", { name: "What if it fails?" }).click();
      await assertPageShows(t, page, /^Safe: \d+ protected VMs? would come back/);
      const vms = (await runDrill()).placed.map(({ vm }) => vm);
      t.strictSame((await getColumnCells(getCard(page, "Drill"), 0)).sort(), vms.sort());
      await waitUntilEqual(t, () => getColumnCells(getCard(page, "What the planner reserves"), 0), ["az-a", "az-b"]);

      const unprotected = [{ vm: toUuid(5), host: "node009", flavor: "hana_c24_m365", reason: "no room" }];
      await page.route("**/failover", (route) => route.fulfill({ json: { zones: [], unprotected, unknown: 2 } }));
      await waitUntilEqual(t, () => getTableCells(getCard(page, "Unprotected VMs")), unprotected.map(Object.values));
      await assertPageShows(t, page, "Nova's API has told nothing of 2 VMs.");
    });
  });

  await t.test("polls for updates, preserves the focus, and reports an unreachable server", async (t) => {
    const berth = await serveManifests(t);
    const runScenario = async (page) => {
      await page.getByRole("link", { name: "h2" }).focus();
      await berth.sendRequest("/scheduler", buildNovaBody(["h2"], { size: 8 }));
      await waitUntilEqual(t, () => getListedHosts(page), ["h4", "h1", "h2", "h3"], "the hosts are sorted again");
      t.strictSame(await getSegmentWidths(getCpuBar(page, "h2")), [
        "running 12.5%",
        "failover 25%",
        "held 50%",
        "free 12.5%",
      ]);
      t.equal(await getFocusedText(page), "h2");

      await page.route("**/hosts?*", (route) => route.fulfill({ status: 502, body: "Bad Gateway" }));
      await assertPageShows(t, page, "Berth cannot be reached: something else answered, with HTTP 502");
      await page.unrouteAll();
      await waitUntilEqual(t, () => page.getByText("HTTP 502").count(), 0, "the next poll clears the error");
      await berth.stop();
      await assertPageShows(t, page, "Berth cannot be reached. The last update was at");
      await page.getByRole("link", { name: "h2" }).click();
      await assertPageShows(t, page, "Berth cannot be reached. The last update was at");
      await page.goBack();
      await assertPageShows(t, page, "Berth cannot be reached. The last update was at");
      t.equal((await getListedHosts(page)).length, 4);
    };
    await withPage(t, `${berth.url}/#/hosts?sort=-cpu-free`, runScenario, {
      expectedErrors: /Failed to load resource/,
    });
  });

  await t.test("does not poll while the tab is hidden", (t) => {
    // A headless browser has no hidden tabs, so `document.hidden` is stubbed.
    const setHidden = (value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    };
    const installFetchCounter = () => {
      const originalFetch = fetch;
      window.fetchCount = 0;
      window.fetch = (...args) => ++window.fetchCount && originalFetch(...args);
    };
    const beforeLoad = async (page) => {
      await page.clock.install();
      await page.addInitScript(installFetchCounter);
      await page.addInitScript(setHidden, true);
    };
    const runScenario = async (page) => {
      await assertPageShows(t, page, "Live");
      await page.clock.runFor("01:00");
      t.equal(await page.evaluate("fetchCount"), 2, "one status request and one hosts request");
      await page.evaluate(setHidden, false);
      await waitUntil(() => page.evaluate("fetchCount > 2"));
    };
    return withPage(t, url, runScenario, { beforeLoad });
  });

  await t.test("escapes HTML and control characters in object names", async (t) => {
    const [name, zone, slot, project, vm] = ["host", "zone", "slot", "project", "vm"].map(
      (kind) => `"><img/src=x/onerror=alert(1)>${kind}#?%&`,
    );
    const berth = await serveManifests(t, [
      buildHost(name, { zone, vms: { [vm]: 1 } }),
      buildHost("mirror\u202eed"),
      buildCommittedSlot(slot, name, 8, { project }),
    ]);
    await berth.sendRequest("/scheduler", buildNovaBody([name], { vm: `new${vm}`, project, zone }));
    await withPage(t, `${berth.url}/#/hosts`, async (page) => {
      const assertRenderedAsText = async (...names) => {
        for (const text of names) await assertPageShows(t, page, text);
        t.equal(await page.locator("main img").count(), 0);
      };
      await assertRenderedAsText(name, "mirror\\u202eed");
      await page.getByLabel("Zone").selectOption(zone);
      t.strictSame(await getColumnCells(page, 1), [zone]);
      await page.getByRole("link", { name }).click();
      await assertRenderedAsText(slot, name, zone, project, vm);
      await page.getByRole("link", { name: "What if it fails?" }).click();
      await assertRenderedAsText(`If ${name} had failed`, vm);
      await page.getByRole("link", { name: "Decisions", exact: true }).click();
      await assertRenderedAsText(project, name);
      await page.getByRole("link", { name: `new${vm}` }).click();
      await assertRenderedAsText(`in slot ${slot}`, zone, project);
      await page.getByRole("link", { name: "Explain now" }).click();
      await assertRenderedAsText("How many more fit", name, zone, project);
    });
  });

  await t.test("fits a narrow viewport in the light and dark color schemes", async (t) => {
    const backgrounds = new Set();
    for (const colorScheme of ["light", "dark"]) {
      const runScenario = async (page) => {
        for (const [hash, text] of [
          ["hosts", "oversubscribed"],
          ["hosts/h1", "kept for project"],
          ["explain?cpu=1&memory=1Gi", "The best is"],
          ["decisions", "No recent decision"],
          ["failover?hosts=h1", "had failed"],
          ["status", "is oversubscribed by"],
          ["search?q=s", "committed, ready"],
          [`vms/${toUuid(1)}`, "kept for the evacuation"],
          ["reservations", "kept for project"],
          ["commitments", "berth commit"],
          ["drain?hosts=h2", "As of"],
          ["make-room?cpu=1&memory=1Gi", "as it is"],
        ]) {
          await page.goto(`${url}/#/${hash}`);
          await assertPageShows(t, page, text);
          const countOverflowing = (elements) =>
            elements.filter((element) => element.scrollWidth > element.clientWidth).length;
          t.equal(
            await page.locator("html, .scroll-container").evaluateAll(countOverflowing),
            0,
            `${hash} has no horizontal overflow`,
          );
        }
        backgrounds.add(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor));
      };
      await withPage(t, url, runScenario, { colorScheme, viewport: { width: 360, height: 700 } });
    }
    t.equal(backgrounds.size, 2);
  });

  await t.test("works with token authentication", async (t) => {
    const token = "a-token-for-this-test";
    const berth = await serveManifests(t, DEFAULT_MANIFESTS, "--token-file", writeScratchFile(token));
    t.equal((await berth.sendRequest("/")).status, 401);
    const runScenario = async (page) => {
      await getField(page, "Search").fill("h1");
      await waitUntilEqual(t, () => getListedHosts(page), ["h1"]);
      await pressKeys(page, "Enter");
      await page.getByRole("link", { name: "What if it fails?" }).click();
      await assertPageShows(t, page, "If h1 had failed");
    };
    await withPage(t, berth.url, runScenario, { httpCredentials: { username: "any", password: token } });
    await withPage(t, berth.url.replace("//", `//any:${token}@`), runScenario);
  });

  await t.test("works under a reverse proxy's path prefix", async (t) => {
    await withPage(t, `${await startPrefixProxy(t, url)}/#/explain?cpu=8&memory=1Gi`, async (page) => {
      await assertPageShows(t, page, "The best is h2");
      await page.getByRole("link", { name: "Hosts", exact: true }).click();
      await assertPageShows(t, page, "4 hosts, 1 VM");
    });
  });

  await t.test("links to the rendered OpenAPI documentation", (t) =>
    withPage(t, url, async (page) => {
      await page.getByRole("link", { name: "API" }).click();
      await assertPageShows(t, page, "Say where a VM would go, and why not elsewhere");
    }),
  );

  await t.test("a cross-origin request cannot create a hold", async (t) => {
    const berth = await serveManifests(t);
    const otherOrigin = await startHttpServer(t, (_, outgoing) => outgoing.end("another site"));
    const page = await browser.newPage();
    t.teardown(() => page.close());
    const countHoldsAfterPost = async (origin) => {
      await page.goto(origin);
      await page.evaluate(
        async ([target, text]) => void (await fetch(target, { method: "POST", mode: "no-cors", body: text })),
        [`${berth.url}/scheduler`, JSON.stringify(buildNovaBody(["h2"]))],
      );
      return (await berth.sendRequest("/reservations?type=hold")).json.reservations.length;
    };
    t.equal(await countHoldsAfterPost(otherOrigin), 0);
    t.match(
      (await berth.sendRequest("/metrics")).text,
      /cause="unauthorized"} 1/,
      "the request was received and rejected",
    );
    t.equal(await countHoldsAfterPost(berth.url), 1, "the same request from the same origin creates a hold");
  });

  await t.test("renders a bounded number of rows for 5,000 hosts", async (t) => {
    const directory = join(SCRATCH_DIRECTORY, "large");
    await runBerth(["sample", directory, "--hosts", "5000"]);
    const berth = await startBerthForTest(t, ["serve", "--no-reconcile", "--state", join(directory, "region.json")]);
    const names = (await berth.sendRequest("/hosts?blocks=false")).json.hosts.map(({ name }) => name);
    const runScenario = async (page) => {
      const getViewportState = async () => ({
        scrollTop: await getScrollTop(page),
        focusedText: await getFocusedText(page),
      });
      const assertRowCountIsBounded = async () =>
        t.ok((await page.locator("tr").count()) < 70, "fewer than 70 rows are rendered");
      await assertPageShows(t, page, "5,000 hosts");
      await assertRowCountIsBounded();

      await pressKeys(page, "/", "ArrowDown", "End");
      t.equal(await getFocusedText(page), names.at(-1));
      await page.evaluate(() => scrollTo(0, document.body.scrollHeight / 2));
      await waitUntil(async () => (await getListedHosts(page)).includes(names[2500]));
      await assertRowCountIsBounded();

      const scrollTop = await getScrollTop(page);
      const novaBody = buildNovaBody(names.slice(2500, 2510), { size: 1, zone: null });
      const [selectedHost] = (await berth.sendRequest("/scheduler", novaBody)).json.hosts;
      await page.clock.runFor("00:30");
      await getCpuBar(page, selectedHost).locator(".held").waitFor();
      t.strictSame(
        await getViewportState(),
        { scrollTop, focusedText: names.at(-1) },
        "a poll preserves the scroll position and the focus",
      );

      await page.getByRole("link", { name: selectedHost }).click();
      await assertPageShows(t, page, "waits for VM");
      await page.goBack();
      await waitUntilEqual(
        t,
        getViewportState,
        { scrollTop, focusedText: selectedHost },
        "back navigation restores the scroll position and the focus",
      );

      await page.goto(`${berth.url}/#/explain?cpu=4&memory=16Gi&zone=az-a`);
      await assertPageShows(t, page, "of 5,000 hosts accepted");
      await assertRowCountIsBounded();
      await getCard(page, "Accepted").getByRole("button", { name: "Next" }).click();
      t.equal((await getColumnCells(getCard(page, "Accepted"), 0))[0], "11");
    };
    await withPage(t, `${berth.url}/#/hosts`, runScenario, { beforeLoad: (page) => page.clock.install() });
  });
});
