"""Every change that a person can make. Each takes an actor and typed values, and is audited in its transaction."""
