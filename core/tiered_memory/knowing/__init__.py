"""What is known of a user: listing it, correcting it and forgetting it."""
