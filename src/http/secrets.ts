// Reads the token files and the TLS key pair. The server reloads them periodically, so rotation needs no restart.
import { X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { ClientError, getErrorMessage } from "../util/errors.ts";
import { readText } from "../util/files.ts";

export interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

/** The file has one token per line, so that the old and the new token are both valid during a rotation. */
export function readTokens(path: string, flag = "--token-file"): string[] {
  const tokens = readText(path)
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  if (tokens.length === 0) throw new ClientError(`${flag} ${path} is empty; it must contain one token per line`);
  return tokens;
}

export function readKeyPair(certFile: string | undefined, keyFile: string | undefined): KeyPair {
  if (!certFile || !keyFile)
    throw new ClientError(
      `${certFile ? "--tls-key" : "--tls-cert"} is missing; TLS requires both --tls-cert and --tls-key`,
    );
  const keyPair = { cert: readText(certFile), key: readText(keyFile) };
  try {
    createSecureContext(keyPair);
    getLeafCertificate(keyPair);
  } catch (error) {
    throw new ClientError(
      `--tls-cert ${certFile} and --tls-key ${keyFile} are not a PEM certificate and its key: ${getErrorMessage(error)}`,
    );
  }
  return keyPair;
}

export const getLeafCertificate = ({ cert }: KeyPair): string => new X509Certificate(cert).toString();
