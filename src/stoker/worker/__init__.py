"""Workers. A supervisor talks to the store, and runners in other processes run the tasks.

supervisor   a worker's start and end
exchanger    the claim-and-settle loop
desk         its store calls: admitting what was claimed, storing outcomes
lanes        the lanes that it claims from
intake       admitting the jobs that wait for a number in a line, their parents or their task's declaration; cascades
lobby        claimed jobs that wait a moment for a key that this worker holds
plans        how each job is to be run
upkeep       heartbeats, rescuing the jobs of dead workers, retention
ledger       the jobs in hand, and the moves that await the store
pace         how many jobs to claim ahead
quota        how many it may hold of the jobs that its loss would harm
dispatcher   which process runs which job
once         marking an on_crash="fail" job in the store, just before it starts
crew         the processes: timeouts, deaths and recycling
stations     the supervisor's end of one process
protocol     what passes between the two ends
child        a runner's process
runner       the runner's end; `slots` and `coroutines` run its jobs, and `outbox` reports them
execution    one run of a task, and the verdict on a failure
lookout      what the supervisor notes for others to see: vital signs and metrics
checker      the process that runs users' health checks
standalone   a worker that has its process to itself: `stoker worker`
embedded     all of this inside the caller's process
inline       `apply`, which runs a job with no worker and no store
drain        `drain`, which runs a store's jobs in the same way
"""
