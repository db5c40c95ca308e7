"""What every layer uses: errors, keys, progress and the extension."""
