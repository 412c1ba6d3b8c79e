"""From a user's files to batches: listing, decoding, splitting, augmenting."""
