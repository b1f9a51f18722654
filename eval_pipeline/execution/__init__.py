"""Systems, graders and the runner."""
