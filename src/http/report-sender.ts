// Builds and sends every response except those to scheduling requests: in a background task, on a fork of the ledger,
// and with bounded memory.
import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { LRUCache } from "lru-cache";
import type { Replica } from "../app/replica.ts";
import { CACHE_AGE_HEADER } from "../format/summaries.ts";
import { forkContext, type SchedulingContext } from "../ledger/scheduling-context.ts";
import { BackgroundTaskQueue } from "../util/async/background-queue.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { SECOND } from "../util/time.ts";
import { createDisconnectSignal } from "./client-disconnect.ts";

const JSON_CONTENT_TYPE = "application/json; charset=utf-8";
const TEXT_CONTENT_TYPE = "text/plain; charset=utf-8";

const CHUNK_BYTES = 2 ** 16;
/** The limit on the total size of the responses that clients have not read yet. */
const MAX_UNREAD_BYTES = 64 * 2 ** 20;
/** A queued request retains its body, so its weight in the queue grows by 1 for each multiple of this size. */
const BYTES_PER_WEIGHT_UNIT = 2 ** 19;

/** Each kind of task has a separate queue, so that long drills do not delay reports, and neither delays a scrape. */
const QUEUE_LIMITS = {
  reports: { concurrency: 2, maxQueuedWeight: 64 },
  drills: { concurrency: 4, maxQueuedWeight: 64 },
  bookings: { concurrency: 1, maxQueuedWeight: 64 },
  metrics: { concurrency: 1, maxQueuedWeight: 16 },
};

type ReportQueueName = keyof typeof QUEUE_LIMITS;

/** Serializes lists one item at a time, so that a report of several megabytes does not block the event loop. */
function* serializeReport(report: object): Task<Buffer[]> {
  const chunks: Buffer[] = [];
  let [text, separator] = ["{", ""];
  for (const [key, value] of Object.entries(report)) {
    if (value === undefined) continue;
    const isList = typeof value === "object" && value !== null && Symbol.iterator in value;
    text += `${separator}"${key}":${isList ? "[" : JSON.stringify(value)}`;
    separator = ",";
    if (!isList) continue;
    let itemCount = 0;
    yield* forEachInTask(value, (item) => {
      text += `${itemCount++ > 0 ? "," : ""}${JSON.stringify(item)}`;
      if (text.length < CHUNK_BYTES) return;
      chunks.push(Buffer.from(text));
      text = "";
    });
    text += "]";
  }
  return [...chunks, Buffer.from(`${text}}\n`)];
}

function splitIntoChunks(text: string): Buffer[] {
  const bytes = Buffer.from(text);
  return Array.from({ length: Math.ceil(bytes.length / CHUNK_BYTES) }, (_, index) =>
    bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES),
  );
}

const prefersPlainText = ({ request }: FastifyReply): boolean =>
  /text\/plain|application\/json/i.exec(request.headers.accept ?? "")?.[0].toLowerCase() === "text/plain";

export class ReportSender {
  private readonly queues = new Map<ReportQueueName, BackgroundTaskQueue>();
  /** Above `MAX_UNREAD_BYTES`, the client that has read least recently is disconnected. */
  private readonly unreadChunks = new LRUCache<FastifyReply, Buffer[]>({
    maxSize: MAX_UNREAD_BYTES,
    sizeCalculation: (chunks) => Math.min(chunks.length * CHUNK_BYTES, MAX_UNREAD_BYTES / 2),
    dispose: (_, reply, reason) => reason === "evict" && reply.raw.destroy(),
  });
  private readonly replica: Replica;

  constructor(replica: Replica) {
    this.replica = replica;
  }

  /** Enqueues a task, which forks the ledger when it starts, and is aborted if the client disconnects. */
  runTask<T>(
    reply: FastifyReply,
    queueName: ReportQueueName,
    createTask: (context: SchedulingContext) => Task<T>,
  ): Promise<T> {
    const limits = QUEUE_LIMITS[queueName];
    const queue = this.queues.getOrInsertComputed(
      queueName,
      () => new BackgroundTaskQueue(this.replica.taskScheduler, limits),
    );
    const { socket, headers } = reply.request;
    const bodyBytes = headers["transfer-encoding"] ? socket.bytesRead : Number(headers["content-length"] ?? 0);
    const weight = Math.min(1 + Math.floor(bodyBytes / BYTES_PER_WEIGHT_UNIT), limits.maxQueuedWeight / 2);
    return queue.run(() => createTask(forkContext(this.replica.getContext())), {
      signal: createDisconnectSignal(reply),
      weight,
    });
  }

  /** Sends a report as JSON, or as a table if the Accept header lists text/plain before application/json. */
  async send<T extends object>(
    reply: FastifyReply,
    buildReport: (context: SchedulingContext) => Task<T>,
    formatReport: (report: T) => Task<string>,
    queueName: ReportQueueName = "reports",
  ): Promise<FastifyReply> {
    const isPlainText = prefersPlainText(reply);
    const chunks = await this.runTask(reply, queueName, function* (context) {
      const report = yield* buildReport(context);
      return isPlainText ? splitIntoChunks(yield* formatReport(report)) : yield* serializeReport(report);
    });
    const { cache } = this.replica;
    if (!cache.isSynced) reply.header(CACHE_AGE_HEADER, Math.ceil(cache.ageMs / SECOND));
    return reply
      .type(isPlainText ? TEXT_CONTENT_TYPE : JSON_CONTENT_TYPE)
      .headers({ vary: "accept", "x-content-type-options": "nosniff" })
      .send(chunks.length > 1 ? this.createStream(reply, chunks) : chunks[0]);
  }

  private createStream(reply: FastifyReply, chunks: Buffer[]): Readable {
    const { unreadChunks } = this;
    unreadChunks.set(reply, chunks);
    const stream = new Readable({ read: () => void stream.push(unreadChunks.get(reply)?.shift() ?? null) });
    return stream.on("close", () => unreadChunks.delete(reply));
  }
}
