"""The glue that people write today. Each runner is `python -m benchmarks.peers.NAME PLAN_JSON`."""
