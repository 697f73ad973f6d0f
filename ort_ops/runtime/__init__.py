"""ORT's C interface: registration, the plan cache and its replay."""
