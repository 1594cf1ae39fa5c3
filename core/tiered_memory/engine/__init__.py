"""Where the rooms meet: cached scopes over a store, and the operations that read and change them."""
