"""Which rank hung an MoE job."""
