"""What runs inside a system's own environment: the client that enqueues, and the probe in the handler.

Each has a twin for Node. Times are only ever compared between processes of one runtime.
"""
