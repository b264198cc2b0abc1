"""Benchmarks. Importing this package turns off the telemetry of all that they and the tests run."""

import os

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    CI="true",  # OpenVINO's telemetry heeds this too.
    DAFT_ANALYTICS_ENABLED="0",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
)
