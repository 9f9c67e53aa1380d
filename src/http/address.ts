import { BlockList, isIP } from "node:net";
import { networkInterfaces } from "node:os";
import { ClientError } from "../util/errors.ts";
import { quoteValue } from "../util/text-format.ts";

export interface Address {
  readonly host: string;
  readonly port: number;
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

export function parseAddress(text: string): Address {
  const [, ipv6Host, host, port] = /^(?:\[(.+)]|([^:]*)):(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65535)
    throw new ClientError(`--listen must be HOST:PORT, such as 127.0.0.1:8080, not ${quoteValue(text)}`);
  return { host: ipv6Host ?? (host || "0.0.0.0"), port: Number(port) };
}

export const isLoopback = (host: string): boolean =>
  host === "localhost" || (isIP(host) !== 0 && LOOPBACK.check(host, isIP(host) === 6 ? "ipv6" : "ipv4"));

const findExternalIpv4Address = (): string | undefined =>
  Object.values(networkInterfaces())
    .flat()
    .find((info) => info?.family === "IPv4" && !info.internal)?.address;

/** Returns the URL for clients. A wildcard `host` is not routable, so an address of this machine replaces it. */
export function getAdvertisedUrl({ host, port }: Address, usesTls: boolean): string {
  const hostname = host === "0.0.0.0" || host === "::" ? (findExternalIpv4Address() ?? "127.0.0.1") : host;
  return `${usesTls ? "https" : "http"}://${isIP(hostname) === 6 ? `[${hostname}]` : hostname}:${port}`;
}
