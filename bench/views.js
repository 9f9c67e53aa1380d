// The web page's views in Chromium: the time from navigation until the response is rendered.
import { launchBrowser } from "../test/web/browser.js";

/** `measureOperation` is called with a title and the operation to time. */
export async function measureViews({ url }, { hostName, vmId }, measureOperation) {
  const browser = await launchBrowser();
  const page = await browser.newPage();
  try {
    for (const route of [
      "hosts",
      `hosts/${hostName}`,
      `vms/${vmId}`,
      "status",
      "search?q=a",
      "reservations",
      "commitments",
      "explain?cpu=64&memory=600Gi",
      "make-room?cpu=64&memory=600Gi",
      "decisions",
      `failover?hosts=${hostName}`,
      `drain?hosts=${hostName}`,
    ]) {
      await page.goto("about:blank");
      await page.goto(`${url}/#/explain`);
      await page.getByText("Live", { exact: true }).waitFor();
      await measureOperation(`the view ${route.replace(/\?.*/, "").replace(/\/.*/, "/…")}`, () =>
        page.evaluate(async (hash) => {
          location.hash = hash;
          const isLoading = () => /Asking Berth|Give a size/.test(document.querySelector("main").textContent);
          do await new Promise(requestAnimationFrame);
          while (isLoading());
          const errorElement = document.querySelector("main [role=alert]");
          if (errorElement) throw new Error(errorElement.textContent);
        }, `#/${route}`),
      );
    }
  } finally {
    await browser.close();
  }
}
