"""The pattern matcher and the driver that applies rules."""
