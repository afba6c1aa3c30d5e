"""Checks for passes of your own."""
