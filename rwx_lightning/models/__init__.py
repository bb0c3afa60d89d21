"""Transformers models: loading them, and running them over prefix trees."""
