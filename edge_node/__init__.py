"""The edge service: video in, uplink messages out."""
