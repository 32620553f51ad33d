"""What a model costs: the prices that an operator sets, and those that apply to a request."""
