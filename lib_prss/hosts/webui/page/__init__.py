"""What users see: the accordion, the card, the audit tab and the Settings forms."""
