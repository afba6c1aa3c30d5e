"""NumPy's everyday functions that the Array API lacks, written on those that it has. They are imported on first use."""

# ruff: noqa: F403
from .arithmetic import *
from .arranging import *
from .grids import *
from .histograms import *
from .matrices import *
from .missing_values import *
from .samples import *
from .selecting import *
from .statistics import *
from .storage import *
