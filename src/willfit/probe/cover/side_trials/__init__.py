"""Side trials: forks that take the sides of branches that the job has not taken."""
