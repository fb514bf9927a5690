"""The learner of simple models: a view of the target, and a head that is fitted in one step."""
