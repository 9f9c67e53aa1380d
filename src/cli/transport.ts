export type HttpMethod = "GET" | "POST" | "PUT" | "DELETE";

export type Transport = (
  method: HttpMethod,
  path: string,
  body: string | undefined,
) => Promise<{ status: number; text: string }>;
