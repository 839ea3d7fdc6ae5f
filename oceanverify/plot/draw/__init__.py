"""Drawing, from results alone: nothing here reads pairs or computes a score."""
