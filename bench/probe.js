// Preloaded into each measured server. It reports the process's resource usage to the benchmark over IPC.
import { monitorEventLoopDelay } from "node:perf_hooks";

const eventLoopDelays = monitorEventLoopDelay({ resolution: 2 });

process.on("message", ({ command, collectGarbage, monitorStalls }) => {
  if (command !== "getUsage") return;
  if (collectGarbage) globalThis.gc();
  const { user, system } = process.cpuUsage();
  const { heapUsed } = process.memoryUsage();
  process.send({
    cpuMs: (user + system) / 1000,
    heapUsed,
    peakRss: process.resourceUsage().maxRSS * 1024,
    maxStallMs: eventLoopDelays.max / 1e6,
  });
  eventLoopDelays.reset();
  if (monitorStalls) eventLoopDelays.enable();
  else eventLoopDelays.disable();
});
