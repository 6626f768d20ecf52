"""The commands that build on the evaluator. The evaluator itself never imports them."""
