"""What is known of a user: what is current, what a deletion takes and what may be shown. Pure rules."""
