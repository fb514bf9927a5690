"""The learner that trains a network by gradient descent."""
