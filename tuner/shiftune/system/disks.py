"""Telling a full disk from other failures, whichever library met it."""

_SIGNS = ("No space left on device", "disk is full", "quota exceeded")


def is_full_disk(error: BaseException | None) -> bool:
    while error is not None:
        if any(sign in str(error) for sign in _SIGNS):
            return True
        error = error.__cause__ or error.__context__
    return False
