"""Measure hints before training, and mistakes, tool errors and live experiments after it.

There is a module or a package for each task of `evaluate`. Its `run` takes the settings, and returns the findings.
"""
