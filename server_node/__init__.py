"""The server: uplink messages in, frames out."""
