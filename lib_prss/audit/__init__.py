"""Surveys of many prompts or pictures: the audit, the overfit report, and the checks of finished pictures."""
