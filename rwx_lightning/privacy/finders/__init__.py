"""The rules that find each kind of personal data in a passage."""
