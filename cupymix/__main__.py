import sys

from cupymix.cli import main

sys.exit(main())
