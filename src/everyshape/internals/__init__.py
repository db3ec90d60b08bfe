"""Every use of another library's private API: one module per library, which a test holds to that library."""
