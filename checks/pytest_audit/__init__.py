"""The implementation of the pytest plugin, which runs an audit's tasks as tests."""
