"""The client for OpenAI-compatible models, and the agent built on it. No replica imports it."""
