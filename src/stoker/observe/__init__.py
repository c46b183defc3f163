"""Health checks, metrics and tracing."""
