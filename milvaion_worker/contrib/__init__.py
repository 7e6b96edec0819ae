"""Integrations with other libraries. Each module has `install(worker)`."""
