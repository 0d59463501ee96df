"""From topics or files to published versions: decoding, the join, the loop, state and the ranker."""
