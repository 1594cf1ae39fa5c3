"""Reading a message: what it states, asks to have forgotten, or needs. It knows nothing of stores."""
