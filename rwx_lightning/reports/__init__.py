"""Self-contained HTML pages, with the charts and intervals in them. Nothing here imports torch."""
