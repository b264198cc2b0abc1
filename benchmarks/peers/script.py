"""A bare script: one process, with the engine on every core."""

from benchmarks.peers.plan import Plan
from benchmarks.peers.pool import work

if __name__ == "__main__":
    plan = Plan.from_command_line()
    work(plan, worker=0, workers=1, threads=plan.workers)
