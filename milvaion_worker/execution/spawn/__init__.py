"""Spawn isolation: each job process is a new interpreter, which imports the app itself."""
