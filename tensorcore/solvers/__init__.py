"""The driver and the steps that it runs."""
