"""The adapter for the AUTOMATIC1111 WebUI. Nothing else imports `modules` or gradio."""
