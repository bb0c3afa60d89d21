"""From users' files, in any known format, to sessions."""
