import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { writeScratchFile } from "./process.js";

/** Creates a self-signed certificate for 127.0.0.1, or for the common name `name` only. */
export function createCertificate(name) {
  const [keyFile, certFile] = [writeScratchFile("", "key.pem"), writeScratchFile("", "cert.pem")];
  const subjectArgs = name
    ? ["-subj", `/CN=${name}`]
    : ["-subj", "/CN=berth", "-addext", "subjectAltName=IP:127.0.0.1"];
  const outputArgs = ["-keyout", keyFile, "-out", certFile];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", ...subjectArgs, ...outputArgs], {
    stdio: "ignore",
  });
  return { keyFile, certFile, tls: { key: readFileSync(keyFile), cert: readFileSync(certFile) } };
}
