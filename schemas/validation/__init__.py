"""What the models are built from: their base class, and the algorithms that their rules call."""
