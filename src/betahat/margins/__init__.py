"""Support vector machines, the perceptron and the threshold model."""
