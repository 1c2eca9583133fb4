"""The AI SDK's `useChat`."""
