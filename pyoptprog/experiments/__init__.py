"""The thesis's experiments: their files, the runs that those describe, and the verdicts."""
