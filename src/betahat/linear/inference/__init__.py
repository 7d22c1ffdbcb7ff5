"""What follows a linear fit: tests, intervals and diagnostics. Fitting imports none of it."""
