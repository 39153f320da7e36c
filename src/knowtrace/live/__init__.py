"""Following one learner, answer by answer."""
