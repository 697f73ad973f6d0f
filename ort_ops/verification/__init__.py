"""Running a model with our ops and without, and judging the results."""
