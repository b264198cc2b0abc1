"""An entry script for a Ray job. Copy it to do work of your own before or after scoring.

    ray job submit --working-dir jobs -- python entry.py INPUT OUTPUT MODEL [NAME=VALUE ...]

The paths must mean the same on every node: a shared disk, s3:// or gs://. corert must be installed
on the nodes, and it uses the cluster that the job runs in.
"""

import sys

import corert


def main(source: str, output: str, model: str, *settings: str) -> int:
    options = dict(setting.split("=", 1) for setting in settings)
    try:
        report = corert.score(source, output, model=model, **options)
    except corert.CorertError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    print(report)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
