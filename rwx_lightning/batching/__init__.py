"""From stored tokens to each rank's batches: the plan of an epoch, packing and prefix trees."""
