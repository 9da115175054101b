"""The exceptions that the command line reports without a traceback."""


class AdaptError(Exception):
    """A problem that the user can fix. The message says what is wrong and what to do."""


class Stopped(KeyboardInterrupt):
    """A signal ended training, after a checkpoint was saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)  # A process pool needs the argument to unpickle the exception.
        self.signal = signal
