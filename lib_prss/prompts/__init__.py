"""Reads prompts without a model: their syntax, and the words that carry their meaning."""
