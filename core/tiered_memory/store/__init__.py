"""Entries in Chroma: connections, rows, locking and repair. Only this package imports chromadb."""
