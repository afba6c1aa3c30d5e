"""`python -m tensorc` is the `tensorc` command."""

import sys

from .cli import main

sys.exit(main())
