"""Search domain-adaptation settings, and pick a winner without target labels."""

import lazy_loader

# The stub lists the public names. Each is imported when it is first used, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
