"""The ways in which a job stops. Messages are written for the user."""


class PrssError(Exception):
    """PRSS could not do its work, so the job delivers nothing."""

    status = 500

    def __init__(self, message: str) -> None:
        super().__init__(message)
        # The WebUI's API looks for these two on the instance.
        self.detail = message
        self.status_code = self.status


class Refused(PrssError):
    """The request is malformed, past a limit, or of a kind that PRSS cannot judge."""

    status = 422


class Withheld(PrssError):
    """Every image of the job was held back."""

    status = 403


class Cancelled(Exception):
    """The user interrupted the job."""
