export { chatApi, createChatApi, type ChatApi } from "./api.ts";
export { ApiError, TurnError } from "./errors.ts";
export { exactJson, exactName } from "./exact.ts";
export { advance, awaitsApproval, fold, isFinished, textOf } from "./fold.ts";
export type { FollowOptions } from "./follow.ts";
export type { ClientOptions } from "./http.ts";
export { ExactInteger } from "./json.ts";
export type { TokenHandlers } from "./streams.ts";
export type * from "./types.ts";
export {
  ConversationWatcher,
  type ChatState,
  type EditOptions,
  type Listener,
  type RegenerateOptions,
  type SendOptions,
} from "./watcher.ts";
