"""Tables in and out: frames, factors, files and the built-in data sets."""
