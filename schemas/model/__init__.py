"""What the four models are built from: their base class, and the algorithms that their rules call."""
