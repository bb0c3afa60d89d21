"""Cut a session into passages of plain text, each with the key or the column heading that it stands under."""
