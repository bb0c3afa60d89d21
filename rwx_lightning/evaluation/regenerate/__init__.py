"""`task=regenerate`: write each flagged turn again, without and with its hint or by two models, and compare."""
