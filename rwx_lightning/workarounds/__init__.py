"""Every use of a library's private API. Each has a test in tests/workarounds that fails when the library changes."""
