"""From sessions to batches: rendering, segments, the token cache, the epoch plan and prefix trees."""
