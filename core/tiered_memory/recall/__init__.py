"""Finding the memories that a message needs, and writing them into a prompt. Pure: no locks, no I/O."""
