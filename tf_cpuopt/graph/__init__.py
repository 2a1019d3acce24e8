"""The graph that the remapper works on."""
