"""What all numerical code stands on: kernels, threads, seeds, progress and errors."""
