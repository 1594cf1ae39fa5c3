"""The life of a memory: how it is revised, when it moves or expires, and the thread that sees to it."""
