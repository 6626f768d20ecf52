"""The building blocks of the models: their base class, and the algorithms that their rules call."""
