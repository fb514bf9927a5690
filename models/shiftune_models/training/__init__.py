"""From a config to a model. Each learner has a file or folder here."""
