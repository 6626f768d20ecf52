"""The checks that go beyond a kind's model. Each kind has a package here, which defines `CHECKS`."""
