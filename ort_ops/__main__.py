"""`python -m ort_ops` is the `ort-ops` command."""

from ort_ops.cli.app import main

main()
