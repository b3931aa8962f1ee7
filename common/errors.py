"""The error that is shown to a person instead of a traceback."""


class UserError(Exception):
    """A problem that the reader can fix. The text names the cause and the remedy."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status
