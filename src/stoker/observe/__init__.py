"""Health checks, metrics and tracing.

health       `app.health`: the built-in checks, and reports
checking     running one check under its timeout
vitals       whether a worker is really consuming
backlog      the depth and age of the queues, read at a bounded cost to the store
metrics      `app.metrics`: what users record, and what is read at a scrape
naming       checking the names, labels and values of users' metrics
registry     this process's series, and their caps
catalogue    the metrics that Stoker itself keeps
outcomes     job metrics, counted from stored outcomes
history      outcomes per queue and minute, stored for the dashboard's charts
prometheus   the text for a scrape
statsd       sending to StatsD
endpoints    the four paths; `asgi` serves them in a web server, and `listener` in a worker
tracing      the OpenTelemetry plugin
"""
