"""From batches to gradients: tree attention, the student and teacher passes, the loss, the Lightning module."""
