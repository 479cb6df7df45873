"""What both ends of the link must agree on."""
