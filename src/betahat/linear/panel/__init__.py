"""lm and glm with absorbed factors or instruments, with the conventions of fixest."""
