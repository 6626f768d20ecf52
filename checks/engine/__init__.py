"""Declare, plan and run checks, and collect what they find. No check lives here."""
