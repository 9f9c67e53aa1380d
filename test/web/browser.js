import { once } from "node:events";
import { createServer, request } from "node:http";
import { chromium } from "playwright-core";
import { buildCommittedSlot, buildFailoverSlot, buildHost, buildList } from "../support/manifests.js";
import { startBerth, waitUntil, writeScratchFile } from "../support/process.js";
import { findProgram, requirePrograms } from "../support/tools.js";

const OFFLINE_FLAGS = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-domain-reliability",
  "--disable-sync",
  "--no-pings",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

const MAX_TAB_PRESSES = 40;

export const DEFAULT_MANIFESTS = [
  buildHost("h1", { vms: { 1: 4 } }),
  buildHost("h2", { extraAllocation: 2 }),
  buildHost("h3", { zone: "az-b", extraAllocation: 20 }),
  buildHost("h4", { zone: "az-b", spec: { maintenance: "manual" } }),
  buildCommittedSlot("slot", "h1", 8),
  buildFailoverSlot("spare", "h2", 4, { 1: "h1" }),
];

export const launchBrowser = () => chromium.launch({ executablePath: findProgram("chromium"), args: OFFLINE_FLAGS });

let browser;

/** Defines a test that runs `defineTests` with a Chromium that can reach only the loopback interface. */
export const testInBrowser = (t, name, defineTests, options = requirePrograms("chromium")) =>
  t.test(name, options, async (t) => {
    browser = await launchBrowser();
    t.teardown(() => browser.close());
    await defineTests(t, browser);
  });

export async function startBerthForTest(t, args) {
  const berth = await startBerth(args);
  t.teardown(() => berth.stop());
  return berth;
}

export const serveManifests = (t, manifests = DEFAULT_MANIFESTS, ...extraArgs) =>
  startBerthForTest(t, [
    "serve",
    "--no-reconcile",
    "--state",
    writeScratchFile(buildList(manifests), "state.json"),
    ...extraArgs,
  ]);

export async function startHttpServer(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.teardown(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * Opens `url` and runs `runScenario`. Asserts that the page requests no other origin, and logs no error except those
 * that match `expectedErrors`.
 */
export async function withPage(t, url, runScenario, { expectedErrors, beforeLoad, ...options } = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const errors = [];
  const origins = new Set();
  page.on("pageerror", ({ message }) => errors.push(message));
  page.on(
    "console",
    (message) => message.type() === "error" && !expectedErrors?.test(message.text()) && errors.push(message.text()),
  );
  page.on("request", (pageRequest) => origins.add(new URL(pageRequest.url()).origin));
  try {
    await beforeLoad?.(page);
    await page.goto(url);
    await runScenario(page);
  } finally {
    await page.close();
  }
  t.strictSame(errors, [], "no errors in the console");
  t.strictSame([...origins], [new URL(url).origin], "no request to another origin");
}

/** Polls `getActual` until it returns `expected` or the wait times out, then asserts on the last value. */
export async function waitUntilEqual(t, getActual, expected, message) {
  let actual;
  await waitUntil(async () => {
    actual = await getActual();
    return JSON.stringify(actual) === JSON.stringify(expected);
  }).catch(() => {});
  t.strictSame(actual, expected, message);
}

export async function assertPageShows(t, page, text) {
  const locator = page.getByText(text).filter({ visible: true }).first();
  await waitUntilEqual(t, () => locator.isVisible(), true, `shows ${text}`);
}

export const getCard = (page, name) => page.getByRole("region", { name });
export const getTableCells = (container) =>
  container
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
export const getColumnCells = async (container, index) => (await getTableCells(container)).map((cells) => cells[index]);
export const getListedHosts = (page) => page.locator(".hosts tbody a").allTextContents();
export const getFocusedText = (page) => page.evaluate(() => document.activeElement.textContent);
export const getLocationHash = (page) => page.evaluate(() => location.hash);
export const getScrollTop = (page) => page.evaluate(() => scrollY);
export const getSegmentWidths = (bar) =>
  bar.evaluate(({ children }) => [...children].map(({ className, style }) => `${className} ${style.width}`));
export const getCpuBar = (page, name) => page.locator(`.hosts tr[data-key="${name}"] .cpu .bar`);
export const getField = (page, name) => page.getByLabel(name, { exact: true });

export async function pressKeys(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

export async function tabToElement(page, target) {
  for (let pressCount = 0; pressCount < MAX_TAB_PRESSES; pressCount++) {
    if (await target.evaluate((element) => element === document.activeElement)) return;
    await pressKeys(page, "Tab");
  }
  throw new Error(`target ${target} is not focused after ${MAX_TAB_PRESSES} presses of Tab`);
}

/** Starts a reverse proxy that serves `url` under a path prefix, and returns the prefixed URL. */
export async function startPrefixProxy(t, url) {
  const proxyUrl = await startHttpServer(t, (incoming, outgoing) => {
    const [, path] = /^\/tools\/berth(\/.*)/.exec(incoming.url) ?? [];
    if (!path) return outgoing.writeHead(404).end();
    const relayResponse = (response) => response.pipe(outgoing.writeHead(response.statusCode, response.headers));
    const upstreamRequest = request(url + path, { method: incoming.method, headers: incoming.headers }, relayResponse);
    return incoming.pipe(upstreamRequest.on("error", () => outgoing.destroy()));
  });
  return `${proxyUrl}/tools/berth`;
}

export const getConnectionStatus = (page) => page.locator("#connection-status").textContent();
export const getStaleAlert = (page) => page.locator("#stale-alert").textContent();

/** Counts the elements that are rendered in the success color. */
export const countSuccessElements = (page) => page.locator(".success:not(.stale .success)").count();
