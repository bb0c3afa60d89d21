"""Replace the personal data of a session by made-up values, which are called stand-ins."""
