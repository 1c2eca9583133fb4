import type { Turn } from "./types.ts";

const EXPLANATIONS: Record<string, string> = {
  unauthorized: "The key or token was not accepted.",
  session_not_found: "This conversation does not exist.",
  turn_not_found: "This reply does not exist.",
  message_not_found: "That message is no longer in this conversation.",
  file_not_found: "That file does not exist.",
  not_retryable: "Only a reply that failed or was interrupted can be retried.",
  agent_not_found: "That agent is not available.",
  turn_in_progress: "Another reply is still being written in this conversation.",
  too_many_viewers: "Too many replies are open at once.",
  unreachable: "The server could not be reached.",
};

/** A request that the server refused, or that got no answer, in which case `status` is 0. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  /** How long the server asked us to wait, or 0. */
  retryAfterMs = 0;

  constructor(
    readonly status: number,
    readonly code: string,
    message = EXPLANATIONS[code] ?? code,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** Whether the same request may well succeed in a moment. */
  get isPassing(): boolean {
    if (this.code === "too_many_viewers") return true;
    return this.status === 0 || this.status === 408 || this.status >= 502;
  }
}

/** A turn that ended as `failed` or `interrupted`. A stop is not an error. */
export class TurnError extends Error {
  override readonly name = "TurnError";

  constructor(readonly turn: Turn) {
    super(
      turn.errorMessage ??
        (turn.status === "failed" ? "The reply failed." : "The reply was interrupted."),
    );
  }
}

export function unreachable(cause?: unknown): ApiError {
  return new ApiError(0, "unreachable", undefined, { cause });
}

export async function refusal(response: Response): Promise<ApiError> {
  // A proxy's error page is not JSON.
  const body = (await response.json().catch(() => null)) as Record<string, unknown> | null;
  const { status } = response;
  const error =
    typeof body?.error === "string"
      ? new ApiError(
          status,
          body.error,
          typeof body.message === "string" ? body.message : undefined,
        )
      : new ApiError(status, "http_error", `The server answered with status ${status}.`);
  error.retryAfterMs = Number(response.headers.get("Retry-After")) * 1000 || 0;
  return error;
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}
