"""Results as tables, for notebooks and the command line. Nothing here reads a store."""
