"""What operators rely on: metrics, logs, webhooks, the purge and exports."""
