"""Scores many prompts without drawing any. The tab, the route and the command all come through here."""
