"""Pages and actions. Each is a plain function of a `Visit` that runs on a thread, so it may call the store."""
