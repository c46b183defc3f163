"""The rules of a job's life, written once for every store, and shared by clients and workers.

formats     what a row's opaque fields hold
moves       every way that one row can change
draft       changes to rows and records that are stored together, by compare-and-set
settle      the one routine that stores moves with all that follows from them
strands     splitting such a step, so that a conflict costs only the jobs that it concerns
effects     what does follow, by these rules:
  gates       concurrency, rates and keys
  lines       ordered keys
  uniques     unique jobs
  flows       jobs that wait for others
  cascades    what a parent's ending or retry does to them
  unlinking   when their parents may forget them
  ticks       the jobs of schedules
admission   where a new or retried job stands under those rules
catalogue   what workers publish about their tasks, for those who enqueue by name
records     pauses, jobs set aside, and heartbeats
retention   removing finished jobs
"""
