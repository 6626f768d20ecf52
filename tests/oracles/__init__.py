"""Plain implementations and known answers that our own code is compared with."""
