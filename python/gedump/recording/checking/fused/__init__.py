"""References for operators that have no CPU kernel. Their floats arrive in float64."""
