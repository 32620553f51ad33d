"""What every layer may use: messages and errors, parsing of typed input, logging, concurrency and small HTTP calls."""
