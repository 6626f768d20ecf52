"""The checks named `files.*`, which judge a release's files and its README rather than its rows."""
