"""What tests share: models, an independent reference, made-up text and processes."""
