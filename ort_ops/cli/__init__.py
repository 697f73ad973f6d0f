"""The `ort-ops` command: `app` declares the arguments, and one module does each job."""
