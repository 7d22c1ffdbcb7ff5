"""Classifiers that separate the classes by a boundary: the SVM, the perceptron and one cut."""
