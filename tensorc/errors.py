"""The errors that NumPy has no counterpart for. Bad shapes, dtypes and indices raise Python's own."""


class TensorcError(Exception):
    """The base of every error that is particular to tensorc."""


class DeviceError(TensorcError):
    """A device is missing, failed, or cannot do what was asked."""


class CompileError(TensorcError):
    """A target's compiler is missing or refused the generated source."""


class CustomSourceError(CompileError):
    """The fault is in a custom kernel, and not in the device or its compiler."""


class SuggesterError(TensorcError):
    """A pass raised, broke the program, or never settled."""


class TraceError(TensorcError):
    """A traced function asked for the value of a tensor that has none yet."""


class PerformanceWarning(UserWarning):
    """A program would run far faster if it were written in another way."""


class VerificationError(TensorcError):
    """A graph or a schedule breaks a rule of the IR."""
