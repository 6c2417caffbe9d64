"""The OpenAI API dialect: request parsing and response encoding."""
