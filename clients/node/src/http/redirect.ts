// Some frameworks end a successful request with an exception that stands for a redirect.
import { TransactionMisuse } from "../errors.ts";
import { isResponse } from "./answer.ts";

interface Signal {
  digest?: unknown;
  status?: unknown;
  location?: unknown;
  getResponse?: () => unknown;
}

/** Returns what the code returns, or the redirect that it throws. */
export async function orRedirect<T>(code: () => T | PromiseLike<T>, wrap = (error: unknown) => error): Promise<T> {
  try {
    return await code();
  } catch (error) {
    const redirect = redirectOf(error);
    if (!redirect) throw wrap(error);
    return redirect as T;
  }
}

/** Returns the redirect that an exception stands for, or nothing if it is a failure. */
export function redirectOf(thrown: unknown): Response | undefined {
  if (typeof thrown !== "object" || thrown === null) return undefined;
  const { digest, status, location } = thrown as Signal;
  // Next.js tells its redirect() by this digest, and exports no test for it.
  if (typeof digest === "string" && digest.startsWith("NEXT_REDIRECT")) {
    const [, url, code] = /^NEXT_REDIRECT;\w+;(.*);(30\d);$/s.exec(digest) ?? [];
    // Passed on, it would show the client a success after the rollback.
    if (!code) throw new TransactionMisuse("the redirect() of this version of Next.js cannot be read: return a Response in its place");
    return redirect(Number(code), url!);
  }
  if (typeof status !== "number" || status < 300 || status > 399) return undefined;
  // SvelteKit's redirect().
  if (typeof location === "string" && !(thrown instanceof Error)) return redirect(status, location);
  // Hono's HTTPException, or a Response as React Router throws it. One with a URL came from a failed fetch.
  const response = (thrown as Signal).getResponse?.() ?? thrown;
  return isResponse(response) && !response.url ? response : undefined;
}

function redirect(status: number, location: string): Response {
  return new Response(null, { status, headers: { Location: location.replace(/[^ -~]+/g, encodeURI) } });
}
