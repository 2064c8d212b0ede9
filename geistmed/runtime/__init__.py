"""Devices, precision and batches."""
