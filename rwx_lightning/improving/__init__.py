"""The work of `improve`: rounds of collecting, curating, training and comparing, each stage one of the commands."""
