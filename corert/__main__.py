import sys

from corert.cli import main

sys.exit(main())
