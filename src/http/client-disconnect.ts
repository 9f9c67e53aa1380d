import type { FastifyReply } from "fastify";
import { ClientDisconnectedError } from "../services/scheduling/request.ts";

/** Checks `writable` too, because it becomes false as soon as the client's FIN is read, before the socket closes. */
export const isClientDisconnected = ({ raw, request }: FastifyReply): boolean =>
  raw.destroyed || request.raw.socket.writable === false;

/** Returns a signal that aborts if the connection closes before the response has been sent. */
export function createDisconnectSignal(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  const onClose = (): void => {
    if (!reply.raw.writableEnded) controller.abort(new ClientDisconnectedError());
  };
  if (isClientDisconnected(reply)) onClose();
  else reply.raw.once("close", onClose);
  return controller.signal;
}
