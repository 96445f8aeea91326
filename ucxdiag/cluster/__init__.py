"""The ranks of a job: how they find each other, and the pairs of workers that they start."""
