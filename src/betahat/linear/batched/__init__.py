"""lm and glm for many small groups at once."""
