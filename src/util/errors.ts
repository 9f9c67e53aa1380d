/** An error in a user's or a client's input. Its message is self-contained, and is shown without a stack trace. */
export class ClientError extends Error {
  readonly statusCode: number;

  constructor(message: string, statusCode: number = 400) {
    super(message);
    this.statusCode = statusCode;
  }
}

/** The request is valid, but Berth or a service that it depends on cannot serve it now. */
export class ServiceUnavailableError extends ClientError {
  constructor(message: string, statusCode: 502 | 503 = 503) {
    super(message, statusCode);
  }
}

/** Formats any thrown value as one line. It appends `cause`, where network errors often keep the details. */
export function getErrorMessage(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const message = error.message || ((error as NodeJS.ErrnoException).code ?? error.name);
  return error.cause === undefined ? message : `${message}: ${getErrorMessage(error.cause)}`;
}
