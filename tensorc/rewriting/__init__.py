"""Graph passes that are written as tensor code."""
