"""From raw logs to outcomes, flagged turns and grounded hints.

`whole_log` sends each session through the stages of `pipeline`. `output` writes the results, and `funnel` counts them.
"""
