"""The work behind each command and public function, such as `audit`, `gate` and `identify`."""
