"""The life of a memory, as pure rules: how it is revised, and when it moves or expires."""
