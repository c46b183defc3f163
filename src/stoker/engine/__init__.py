"""The rules of a job's life, written once for every store, and shared by clients and workers."""
