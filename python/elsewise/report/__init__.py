"""A fitted model in words: summaries, diagnostics and notebook views."""
